"""The sweeps that ship with the package, one compressed file for each agent."""

from importlib import resources
from pathlib import Path
from typing import Any

from ...formats.reference_results import MODES, SUFFIX, unpack

PREFIX = "ref:"
FOLDER = resources.files(__package__.rpartition(".")[0]).joinpath("reference")


def agents() -> list[str]:
    names = (entry.name for entry in FOLDER.iterdir())
    return sorted(name.removesuffix(SUFFIX) for name in names if name.endswith(SUFFIX))


def files(location: str) -> dict[Path, bytes]:
    """Returns the logs and records of ref:AGENT or ref:AGENT:int8, under made-up paths.

    If there are several seeds, each has a folder.
    """
    agent, _, mode = location.removeprefix(PREFIX).partition(":")
    if agent not in agents() or mode not in ("", *MODES):
        raise ValueError(
            f"There are no reference results {location!r}. Choose from "
            f"{', '.join(PREFIX + name for name in agents())}, with or without :int8 after it."
        )
    (_, stored), chosen = read(agent), {}
    for name, content in stored.items():
        folder, _, file = name.partition("/")
        if folder == ((mode or "unsigned") if "mnist" in file else MODES[0]):
            chosen[Path(location, file)] = content
    return chosen


def read(agent: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    return unpack(FOLDER.joinpath(agent + SUFFIX).read_bytes())
