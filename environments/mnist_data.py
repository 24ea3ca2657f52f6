"""Finds, downloads, checks and parses the MNIST training set (LeCun, Cortes and Burges)."""

import gzip
import hashlib
import math
import os
import struct
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch

from ..formats import files

DIR_VARIABLE = "BSUITE_ZOO_MNIST_DIR"
# bsuite's loader reads the bytes as int8, which makes bright pixels negative.
PIXEL_TYPES = {"int8": np.int8, "unsigned": np.uint8}
DEFAULT_PIXELS = "unsigned"

_IMAGES, _LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
_MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist/"
# Of the uncompressed files, because mirrors compress them differently.
_SHA256 = {
    _IMAGES: "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    _LABELS: "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
}
_WAY_OUT = (
    f"Put {_IMAGES}.gz and {_LABELS}.gz in a folder, and name it with --mnist_dir or "
    f"{DIR_VARIABLE}."
)


class MnistData(NamedTuple):
    images: np.ndarray  # [N, 28, 28], in the type that the pixel mode names.
    labels: np.ndarray  # [N]
    sha256: dict[str, str]  # By file name.

    @property
    def pixels(self) -> str:
        return next(name for name, dtype in PIXEL_TYPES.items() if dtype == self.images.dtype)

    def read_as(self, pixels: str) -> "MnistData":
        return self._replace(images=self.images.view(PIXEL_TYPES[pixels]))


def blank() -> MnistData:
    """Returns one black image, for when only the shape of an image matters."""
    return MnistData(np.zeros((1, 28, 28), np.uint8), np.zeros(1, np.uint8), {})


def load(folder: str | os.PathLike[str] | None, pixels: str) -> MnistData:
    """Reads MNIST from `folder`, else the folder in the environment variable, else the cache."""
    if pixels not in PIXEL_TYPES:
        raise ValueError(f"mnist_pixels must be 'int8' or 'unsigned', not {pixels!r}.")
    folder = folder or os.environ.get(DIR_VARIABLE)
    paths = {
        name: _find(Path(folder).expanduser(), name) if folder else _fetch(name) for name in _SHA256
    }
    contents = {name: _read(path) for name, path in paths.items()}
    images = _parse_idx(contents[_IMAGES], paths[_IMAGES], item_shape=(28, 28))
    labels = _parse_idx(contents[_LABELS], paths[_LABELS], item_shape=())
    if len(images) != len(labels) or labels.max() > 9:
        raise ValueError(
            f"{paths[_LABELS]} does not hold one digit for each of {len(images)} images. {_WAY_OUT}"
        )

    sha256 = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    for name, path in paths.items():
        if sha256[name] != _SHA256[name]:
            problem = f"{path} does not have the checksum of the standard MNIST file"
            if not folder:
                raise ValueError(f"{problem}. Delete it, and it will be downloaded again.")
            warnings.warn(f"{problem}, so scores will not be comparable.", stacklevel=2)
    return MnistData(images.view(PIXEL_TYPES[pixels]), labels, sha256)


def _find(folder: Path, name: str) -> Path:
    for path in (folder / name, folder / f"{name}.gz"):
        if path.is_file():
            return path
    raise FileNotFoundError(f"MNIST is missing: there is no {name}[.gz] in {folder}. {_WAY_OUT}")


def _fetch(name: str) -> Path:
    """Returns the cached file. A download enters the cache only once its checksum is right."""
    cached = Path(pooch.os_cache("bsuite-zoo")) / "mnist" / f"{name}.gz"
    if cached.is_file():
        return cached
    url = _MIRROR + cached.name
    try:
        files.make_folder(cached.parent)
        with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
            download = Path(scratch) / cached.name
            pooch.HTTPDownloader(timeout=30)(url, str(download), None)
            if hashlib.sha256(_read(download)).hexdigest() != _SHA256[name]:
                raise OSError("the data has the wrong checksum")
            files.write(cached, download.read_bytes())
    except (OSError, ValueError) as error:
        reason = "the download is damaged" if isinstance(error, ValueError) else error
        raise OSError(f"MNIST could not be fetched from {url} ({reason}). {_WAY_OUT}") from error
    return cached


def _read(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if path.suffix == ".gz" else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}). Delete or replace it.") from error


def _parse_idx(content: bytes, path: Path, item_shape: tuple[int, ...]) -> np.ndarray:
    """Parses an IDX file of bytes: a type code, the rank, the big-endian shape, then the data."""
    rank = 1 + len(item_shape)
    count, rest = divmod(len(content) - 4 - 4 * rank, math.prod(item_shape))
    header = struct.pack(f">HBB{rank}I", 0, 8, rank, max(count, 1), *item_shape)
    if rest or count < 1 or not content.startswith(header):
        raise ValueError(f"{path} is cut off or is not an MNIST file. Delete or replace it.")
    return np.frombuffer(content, np.uint8, offset=len(header)).reshape(count, *item_shape)
