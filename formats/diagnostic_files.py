"""The diagnostics that a run writes beside its log: a CSV whose version is in the run's record."""

from pathlib import Path

import pandas as pd

from . import log_reader
from .versions import Format

FORMAT, RECORD_KEY = Format("diagnostics", 1), "diagnostics_version"


def read(path: Path, version: object, max_bytes: int) -> pd.DataFrame:
    """Returns a row for each log point. Its errors name the file."""
    FORMAT.check_version(version, path)
    if not path.is_file():
        raise ValueError(f"{path} is missing, though the run's record names it.")
    if path.stat().st_size > max_bytes:
        raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
    try:
        columns, _ = log_reader.parse(path.read_bytes(), ("steps", "episode"), others=True)
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is damaged: it {error}") from error
    return pd.DataFrame(columns).astype({"steps": int, "episode": int})
