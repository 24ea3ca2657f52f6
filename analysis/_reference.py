"""The sweeps that ship with the package, one compressed file for each agent."""

import io
import json
import tarfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

PREFIX, SUFFIX = "ref:", ".tar.xz"
FORMAT, VERSION = "bsuite-zoo reference", 1
ABOUT = "about.json"
MODES = "int8", "unsigned"  # The second has only the MNIST experiments.
FOLDER = resources.files(__package__).joinpath("reference")


def agents() -> list[str]:
    names = (entry.name for entry in FOLDER.iterdir())
    return sorted(name.removesuffix(SUFFIX) for name in names if name.endswith(SUFFIX))


def files(location: str) -> dict[Path, bytes]:
    """Returns the logs and records of ref:AGENT or ref:AGENT:unsigned, under made-up paths."""
    agent, _, mode = location.removeprefix(PREFIX).partition(":")
    if agent not in agents() or mode not in ("", *MODES):
        raise ValueError(
            f"There are no reference results {location!r}. Choose from "
            f"{', '.join(PREFIX + name for name in agents())}, with or without :unsigned after it."
        )
    stored, chosen = unpack(FOLDER.joinpath(agent + SUFFIX).read_bytes()), {}
    for name, content in stored.items():
        folder, _, file = name.partition("/")
        if folder == ((mode or MODES[0]) if "mnist" in file else MODES[0]):
            chosen[Path(location, file)] = content
    return chosen


def about(agent: str) -> dict[str, Any]:
    return json.loads(unpack(FOLDER.joinpath(agent + SUFFIX).read_bytes())[ABOUT])


def unpack(content: bytes) -> dict[str, bytes]:
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {m.name: file.read() for m in archive if (file := archive.extractfile(m))}


def pack(members: Mapping[str, bytes]) -> bytes:
    """The same members give the same bytes."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:xz") as archive:
        for name in sorted(members):
            info = tarfile.TarInfo(name)
            info.size = len(members[name])
            archive.addfile(info, io.BytesIO(members[name]))
    return content.getvalue()
