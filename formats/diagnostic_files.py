"""The tables that a run writes beside its log: CSV files whose versions are in the run's record."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from . import log_reader, paths
from .versions import Format


class Table(NamedTuple):
    format: Format
    beside: Callable[[Path], Path]  # Maps a log's path to the table's.

    @property
    def record_key(self) -> str:
        return f"{self.format.name}_version"

    def read(self, log_path: Path, version: object, max_bytes: int) -> pd.DataFrame:
        """Its errors name the file."""
        path = self.beside(log_path)
        self.format.check_version(version, path)
        if not path.is_file():
            raise ValueError(f"{path} is missing, though the run's record names it.")
        if path.stat().st_size > max_bytes:
            raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        try:
            columns, _ = log_reader.parse(path.read_bytes(), ("steps", "episode"), others=True)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} is damaged: it {error}") from error
        return pd.DataFrame(columns).astype({"steps": int, "episode": int})


DIAGNOSTICS = Table(Format("diagnostics", 1), paths.diagnostics_path)
EVALUATIONS = Table(Format("evaluations", 1), paths.evaluations_path)
