"""The diagnostics that a run writes beside its log: a CSV whose version is in the run's record."""

from pathlib import Path

import numpy as np
import pandas as pd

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
        frame = pd.read_csv(path, dtype=np.float64, index_col=False)
        return frame.astype({"steps": int, "episode": int})
    except (ValueError, KeyError, OSError) as error:
        raise ValueError(f"{path} is damaged: {str(error).strip()}") from error
