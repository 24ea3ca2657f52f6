"""The file in a folder of runs that says what tables and legends call their agent."""

import contextlib
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from . import files
from .versions import DamagedError, Format

FORMAT = Format("label", 1)
NAME = "label.json"


class Label(NamedTuple):
    text: str
    position: int  # Of its agent in the study, which tables keep to.


class _Content(msgspec.Struct):
    label: Annotated[str, msgspec.Meta(pattern=r"\S")]
    position: int


def read(folder: Path) -> Label | None:
    if not (path := folder / NAME).is_file():
        return None
    content = FORMAT.read_json(files.read(path), path, _Content)
    return Label(content["label"], content["position"])


def write(folder: Path, label: Label) -> None:
    with contextlib.suppress(DamagedError):
        if read(folder) == label:
            return
    content = {"label": label.text, "position": label.position}
    files.write_json(folder / NAME, FORMAT.header | content)
