"""A saved agent is a folder: `agent.json`, and the npz file of arrays that it names."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from . import files
from .archive import Arrays
from .versions import DamagedError, Format

Index = dict[str, Any]

FORMAT = Format("agent", 1)
_INDEX = "agent.json"
_KEYS = {"agent", "hyperparameters", "needs", "observation_spec", "num_actions", "sha256"}


def write(folder: Path, index: Index, arrays: dict[str, Any]) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"An agent is saved as a folder, but {folder} is a file.")
    previous = read_index(folder) if (folder / _INDEX).exists() else None
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **arrays)
    index = FORMAT.header | index | {"sha256": hashlib.sha256(content.getbuffer()).hexdigest()}

    # The arrays get a new name and the index is swapped last, so an earlier save stays whole
    # until this one is.
    files.make_folder(folder)
    files.write(_arrays_path(folder, index), content.getvalue())
    files.write_json(folder / _INDEX, index)
    if previous and previous["sha256"] != index["sha256"]:
        _arrays_path(folder, previous).unlink(missing_ok=True)


def read_index(folder: Path) -> Index:
    path = folder / _INDEX
    if not path.is_file():
        raise FileNotFoundError(f"There is no saved agent in {folder}: it has no {_INDEX}.")
    try:
        index = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    try:
        FORMAT.check(index, path)
    except DamagedError as error:
        raise ValueError(f"{path} was not written by bsuite-zoo.") from error
    if missing := _KEYS - index.keys():
        raise ValueError(f"{path} is damaged: it lacks {', '.join(sorted(missing))}.")
    return index


def read_arrays(folder: Path, index: Index) -> Arrays:
    path = _arrays_path(folder, index)
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != index["sha256"]:
        raise ValueError(f"{path} is damaged: its checksum is not the one in {_INDEX}.")
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def _arrays_path(folder: Path, index: Index) -> Path:
    return folder / f"state-{index['sha256'][:12]}.npz"
