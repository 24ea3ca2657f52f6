"""Reads the diagnostics that a run wrote beside its log."""

import numpy as np
import pandas as pd

from . import _folders, _stored
from ._run import Run


def read(run: Run) -> pd.DataFrame:
    """Returns a row for each log point. Its errors name the file."""
    path, version = _stored.diagnostics_path(run.path), run.record[_stored.DIAGNOSTICS_KEY]
    if version != _stored.DIAGNOSTICS_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this bsuite-zoo reads up to "
            f"{_stored.DIAGNOSTICS_VERSION}. Upgrade bsuite-zoo."
        )
    if not path.is_file():
        raise ValueError(f"{path} is missing, though the run's record names it.")
    if path.stat().st_size > _folders.MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {_folders.MAX_FILE_BYTES:,} bytes.")
    try:
        frame = pd.read_csv(path, dtype=np.float64, index_col=False)
        return frame.astype({"steps": int, "episode": int})
    except (ValueError, KeyError, OSError) as error:
        raise ValueError(f"{path} is damaged: {str(error).strip()}") from error
