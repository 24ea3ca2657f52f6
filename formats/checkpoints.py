"""A run's state as the bytes of one npz file, so that it can be stored or sent anywhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import archive
from .log_rows import Row, typed
from .versions import Format

FORMAT = Format("checkpoint", 1)
# The checkpoint of a finished run has no agent. This note is the checksum of the one that was kept.
KEPT_AGENT = "kept_agent"
_TABLES = ("diagnostics", "evaluations")


class Checkpoint(NamedTuple):
    rows: list[Row]  # The log so far, ending with the latest episode.
    notes: dict[str, Any]  # Where those rows were made, as in the record.
    agent: archive.Arrays
    environment: archive.Arrays
    diagnostics: Sequence[Row] = ()
    evaluations: Sequence[Row] = ()


def encode(checkpoint: Checkpoint) -> bytes:
    index = {"rows": [*map(typed, checkpoint.rows)], "notes": checkpoint.notes}
    for part in _TABLES:
        if rows := getattr(checkpoint, part):
            index[part] = [*map(typed, rows)]
    arrays: dict[str, Any] = {}
    for part in ("agent", "environment"):
        arrays |= {f"{part}/{name}": array for name, array in getattr(checkpoint, part).items()}
    return archive.encode(FORMAT, index, arrays)


def read_notes(path: Path) -> dict[str, Any]:
    return archive.read_index(FORMAT, path)["notes"]


def decode(content: bytes) -> Checkpoint:
    index, arrays = archive.decode(FORMAT, content)
    state = archive.under("agent/", arrays), archive.under("environment/", arrays)
    return Checkpoint(index["rows"], index["notes"], *state, *(index.get(x, ()) for x in _TABLES))
