"""A run's state as the bytes of one npz file, so that it can be stored or sent anywhere."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._log import Row, typed

_FORMAT, _VERSION = "bsuite-zoo checkpoint", 1


class Checkpoint(NamedTuple):
    rows: list[Row]  # The log so far, ending with the latest episode.
    notes: dict[str, Any]  # Where those rows were made, as in the record.
    agent: Mapping[str, np.ndarray]
    environment: Mapping[str, np.ndarray]
    diagnostics: Sequence[Row] = ()


class DamagedError(ValueError):
    """The bytes are no checkpoint, or no longer one."""


def encode(checkpoint: Checkpoint) -> bytes:
    rows, notes = [*map(typed, checkpoint.rows)], checkpoint.notes
    index = {"format": _FORMAT, "version": _VERSION, "rows": rows, "notes": notes}
    if checkpoint.diagnostics:
        index["diagnostics"] = [*map(typed, checkpoint.diagnostics)]
    arrays: dict[str, Any] = {"index": np.frombuffer(json.dumps(index).encode(), np.uint8)}
    for part in ("agent", "environment"):
        arrays |= {f"{part}/{name}": array for name, array in getattr(checkpoint, part).items()}
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


def decode(content: bytes) -> Checkpoint:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Reading a member to its end checks its CRC, which `np.load` may stop short of.
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        index = json.loads(arrays["index"].tobytes())
        kind, version = index["format"], index["version"]
    except Exception as error:  # A flipped bit in a zip file can raise almost anything.
        raise DamagedError(str(error)) from error
    if (kind, version) != (_FORMAT, _VERSION):
        raise ValueError(
            f"The checkpoint has format version {version}, and this bsuite-zoo reads up to "
            f"{_VERSION}. Upgrade bsuite-zoo."
        )

    def part(prefix: str) -> dict[str, np.ndarray]:
        return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}

    state = part("agent/"), part("environment/")
    return Checkpoint(index["rows"], index["notes"], *state, index.get("diagnostics", ()))
