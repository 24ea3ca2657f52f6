"""A file that names its own format and version: JSON, or an npz file with JSON as its `index`."""

import io
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

Arrays = Mapping[str, np.ndarray]  # A pytree's leaves, named by their paths.


class DamagedError(ValueError):
    """The bytes are no file of this format, or no longer one."""


class Format(NamedTuple):
    name: str
    version: int

    @property
    def header(self) -> dict[str, Any]:
        return {"format": f"bsuite-zoo {self.name}", "version": self.version}

    def read_json(self, text: bytes, what: object, *structs: type) -> dict[str, Any]:
        """Returns the content, which has the fields of all these `structs`. Errors name `what`."""
        try:
            content = self._parse(text, what)
            for struct in structs:
                msgspec.convert(content, struct)
        except (DamagedError, msgspec.ValidationError) as error:
            cause = str(error).replace("Object missing required field", "it lacks").replace("`", "")
            raise DamagedError(f"{what} is damaged: {cause}.") from error
        return content

    def to_npz(self, index: dict[str, Any], arrays: Mapping[str, Any], compress: bool) -> bytes:
        text = np.frombuffer(json.dumps(self.header | index).encode(), np.uint8)
        content, save = io.BytesIO(), np.savez_compressed if compress else np.savez
        save(content, allow_pickle=False, index=text, **arrays)
        return content.getvalue()

    def read_npz(self, file: bytes | Path, only_index: bool = False) -> tuple[Any, Arrays]:
        """Returns the index and the arrays. It uses no pickle."""
        try:
            with zipfile.ZipFile(file if isinstance(file, Path) else io.BytesIO(file)) as archive:
                # Reading a member to its end checks its CRC, which `np.load` may stop short of.
                arrays = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                    for name in (["index.npy"] if only_index else archive.namelist())
                }
            text = arrays.pop("index").tobytes()
        except Exception as error:  # A flipped bit in a zip file can raise almost anything.
            raise DamagedError(str(error)) from error
        return self._parse(text, file if isinstance(file, Path) else f"The {self.name}"), arrays

    def check_version(self, version: object, what: object) -> None:
        if version not in range(1, self.version + 1):
            raise ValueError(
                f"{what} has format version {version}, and this bsuite-zoo reads up to "
                f"{self.version}. Upgrade bsuite-zoo."
            )

    def _parse(self, text: bytes, what: object) -> dict[str, Any]:
        try:
            content = json.loads(text)  # Unlike msgspec's parser, it takes NaN and UTF-16.
        except (ValueError, RecursionError) as error:
            raise DamagedError(str(error)) from error
        match content:
            case {"format": name, "version": version} if name == self.header["format"]:
                self.check_version(version, what)
                return content
        raise DamagedError(f"it is no {self.name}, or was not written by bsuite-zoo")


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}
