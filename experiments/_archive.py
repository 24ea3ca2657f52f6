"""An npz file whose array `index` is JSON that names its format and version. It uses no pickle."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np


class DamagedError(ValueError):
    """The bytes are no such file, or no longer one."""


def encode(index: Mapping[str, Any], arrays: Mapping[str, Any], compress: bool = False) -> bytes:
    content, text = io.BytesIO(), np.frombuffer(json.dumps(index).encode(), np.uint8)
    save = np.savez_compressed if compress else np.savez
    save(content, allow_pickle=False, index=text, **arrays)
    return content.getvalue()


def decode(content: bytes, kind: str, version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the index and the arrays of a file whose format is "bsuite-zoo " and `kind`."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            # Reading a member to its end checks its CRC, which `np.load` may stop short of.
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
            }
        index = json.loads(arrays.pop("index").tobytes())
        found = index["format"], index["version"]
    except Exception as error:  # A flipped bit in a zip file can raise almost anything.
        raise DamagedError(str(error)) from error
    if found[0] != f"bsuite-zoo {kind}":
        raise DamagedError(f"its format is {found[0]!r}")
    if found[1] != version:
        raise ValueError(
            f"The {kind} has format version {found[1]}, and this bsuite-zoo reads up to "
            f"{version}. Upgrade bsuite-zoo."
        )
    return index, arrays


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
