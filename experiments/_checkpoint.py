"""A run's state as the bytes of one npz file, so that it can be stored or sent anywhere."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _archive
from ._log import Row, typed

_KIND, _VERSION = "checkpoint", 1


class Checkpoint(NamedTuple):
    rows: list[Row]  # The log so far, ending with the latest episode.
    notes: dict[str, Any]  # Where those rows were made, as in the record.
    agent: Mapping[str, np.ndarray]
    environment: Mapping[str, np.ndarray]
    diagnostics: Sequence[Row] = ()


def encode(checkpoint: Checkpoint) -> bytes:
    rows, notes = [*map(typed, checkpoint.rows)], checkpoint.notes
    index = {"format": f"bsuite-zoo {_KIND}", "version": _VERSION, "rows": rows, "notes": notes}
    if checkpoint.diagnostics:
        index["diagnostics"] = [*map(typed, checkpoint.diagnostics)]
    arrays: dict[str, Any] = {}
    for part in ("agent", "environment"):
        arrays |= {f"{part}/{name}": array for name, array in getattr(checkpoint, part).items()}
    return _archive.encode(index, arrays)


def decode(content: bytes) -> Checkpoint:
    index, arrays = _archive.decode(content, _KIND, _VERSION)
    state = _archive.under("agent/", arrays), _archive.under("environment/", arrays)
    return Checkpoint(index["rows"], index["notes"], *state, index.get("diagnostics", ()))
