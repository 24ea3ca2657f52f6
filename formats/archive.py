"""An npz file whose array `index` is JSON that names its format and version. It uses no pickle."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .versions import DamagedError, Format

Arrays = Mapping[str, np.ndarray]  # A pytree's leaves, named by their paths.


def encode(
    kind: Format, index: dict[str, Any], arrays: Mapping[str, Any], compress: bool = False
) -> bytes:
    content, text = io.BytesIO(), np.frombuffer(json.dumps(kind.header | index).encode(), np.uint8)
    save = np.savez_compressed if compress else np.savez
    save(content, allow_pickle=False, index=text, **arrays)
    return content.getvalue()


def decode(kind: Format, content: bytes) -> tuple[dict[str, Any], Arrays]:
    """Returns the index and the arrays."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Reading a member to its end checks its CRC, which `np.load` may stop short of.
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        index = json.loads(arrays.pop("index").tobytes())
    except Exception as error:  # A flipped bit in a zip file can raise almost anything.
        raise DamagedError(str(error)) from error
    kind.check(index, f"The {kind.name}")
    return index, arrays


def read_index(kind: Format, path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            index = json.loads(arrays["index"].tobytes())
    except Exception as error:
        raise DamagedError(str(error)) from error
    kind.check(index, path)
    return index


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
