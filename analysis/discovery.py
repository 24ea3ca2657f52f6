"""Finds the logs under the folders that a user names, or among the reference results."""

import collections
import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ..environments import catalogue
from ..formats import label_files, paths, reference_results
from ..formats.versions import DamagedError

MAX_FILE_BYTES = 16 * 10**6
MAX_TOTAL_BYTES = 2 * 10**9
MAX_FILES = 300_000  # Room for the logs and records of the largest sweep.

Location = str | os.PathLike[str]
Locations = Location | Iterable[Location] | Mapping[str, Location | Iterable[Location]]
Notes = list[tuple[Path, str]]  # Files, each with a cause that is worded to follow its name.

_REFERENCE = "ref:"
_SHIPPED = resources.files(__package__).joinpath("reference")
_SEED_FOLDER = re.compile(r"seed[ _=-]?([0-9]{1,10})", re.IGNORECASE)


@dataclasses.dataclass(eq=False)
class Folder:
    """The logs of one seed of one agent."""

    agent: str
    seed: int | None  # As far as the folder's name tells.
    logs: list[tuple[str, Path]]  # With their ids, or what their names tell of an environment.
    packed: Mapping[Path, bytes] | None = None  # The files of reference results.


def find(locations: Locations) -> tuple[list[Folder], Notes]:
    """Returns the folders that hold logs, and what was left out."""
    left_out: Notes = []
    tally: collections.Counter[str] = collections.Counter()
    found: list[tuple[str, Folder]] = []  # Each with a longer name for its agent.
    for name, root in _named(locations):
        if _is_reference(str(root)):
            found += _of_reference(name or str(root), str(root))
        else:
            found += _of_tree(name, root, left_out, tally)

    # Folders become one agent only if the user gave them one name.
    sources = collections.defaultdict(set)
    for long, folder in found:
        sources[folder.agent].add(long)
    for long, folder in found:
        folder.agent = printable(long if len(sources[folder.agent]) > 1 else folder.agent)
    return [folder for _, folder in found], left_out


def _of_tree(
    name: str | None, root: Path, left_out: Notes, tally: collections.Counter[str]
) -> Iterator[tuple[str, Folder]]:
    found = {path: logs for path, logs in _walk(root, left_out, tally) if logs}
    if not found:
        files = [note for note in left_out if root in note[0].parents]
        hint = "".join(f" {path} {cause}" for path, cause in files[:3])
        example = paths.file_stem("catch/0")
        raise ValueError(f"{root} holds no bsuite logs, such as {example}.csv.{hint}")
    for path, logs in list(found.items()):
        extra = all(bsuite_id in catalogue.EXTRA for bsuite_id, _ in logs)
        if extra and path.name == paths.EXTRA_FOLDER and path != root:
            found.setdefault(path.parent, []).extend(found.pop(path))
    below = {path: path.relative_to(root).parts for path in found}
    agents = {x: "/".join(itertools.filterfalse(_SEED_FOLDER.fullmatch, below[x])) for x in found}
    several = len(set(agents.values())) > 1
    labels = {path: label for path in found if (label := _label_of(path, left_out))}
    for path in sorted(found, key=lambda x: labels[x].position if x in labels else math.inf):
        own = labels[path].text if path in labels else agents[path]
        if name is not None:
            short = long = f"{name}/{own}" if several and own else name
        else:
            short = own or Path(os.path.abspath(root)).name or str(root)
            long = (root / agents[path]).as_posix()
        seeds = [int(x[1]) for x in map(_SEED_FOLDER.fullmatch, (root.name, *below[path])) if x]
        yield long, Folder(short, seeds[-1] if seeds else None, found[path])


def _of_reference(agent: str, location: str) -> Iterator[tuple[str, Folder]]:
    packed = reference_files(location)
    for parent in sorted({path.parent for path in packed}):
        own = [path for path in packed if path.parent == parent and path.suffix == ".csv"]
        yield agent, Folder(agent, None, [(str(paths.id_in(x.stem)), x) for x in own], packed)


def reference_agents() -> list[str]:
    names, suffix = (entry.name for entry in _SHIPPED.iterdir()), reference_results.SUFFIX
    return sorted(name.removesuffix(suffix) for name in names if name.endswith(suffix))


def read_reference(agent: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    packed = _SHIPPED.joinpath(agent + reference_results.SUFFIX)
    return reference_results.unpack(packed.read_bytes())


def reference_files(location: str) -> dict[Path, bytes]:
    """Returns the logs and records of ref:AGENT or ref:AGENT:int8, under made-up paths.

    If there are several seeds, each has a folder.
    """
    agent, _, mode = location.removeprefix(_REFERENCE).partition(":")
    if agent not in reference_agents() or mode not in ("", *reference_results.MODES):
        raise ValueError(
            f"There are no reference results {location!r}. Choose from "
            f"{', '.join(_REFERENCE + x for x in reference_agents())}, with or without :int8 "
            "after it."
        )
    chosen = {}
    for name, content in read_reference(agent)[1].items():
        folder, _, file = name.partition("/")
        if folder == ((mode or "unsigned") if "mnist" in file else reference_results.MODES[0]):
            chosen[Path(location, file)] = content
    return chosen


def _label_of(folder: Path, left_out: Notes) -> label_files.Label | None:
    try:
        return label_files.read(folder)
    except (DamagedError, OSError):
        cause = "cannot be read, so its runs go by their folder's name. Run the study again."
        left_out.append((folder / label_files.NAME, cause))
        return None


def printable(text: str) -> str:
    """Replaces control characters, which would steer a terminal or break an SVG."""
    return "".join(char if char.isprintable() else " " for char in text)


def _named(locations: Locations) -> list[tuple[str | None, Path]]:
    named: list[tuple[str | None, Path]]
    if isinstance(locations, Mapping):
        named = [(str(k), Path(one)) for k, given in locations.items() for one in _listed(given)]
    else:
        named = [_split(one) for one in _listed(locations)]
    if not named:
        raise ValueError("Name at least one folder of logs.")
    named = [(name, Path(os.path.expanduser(path))) for name, path in named]
    for name, path in named:
        if name is not None and not name.strip():
            raise ValueError(f"The name for {path} is empty.")
        if _is_reference(str(path)):
            continue
        if not path.exists():
            raise FileNotFoundError(f"The folder {path} does not exist.")
        if not path.is_dir():
            raise NotADirectoryError(f"{path} is a file. Name the folder that holds the logs.")
    return named


def _listed(locations: Any) -> list[Location]:
    several = isinstance(locations, Iterable) and not isinstance(locations, str)
    listed = list(locations) if several else [locations]
    for one in listed:
        if not isinstance(one, (str, os.PathLike)) or one == "":
            raise ValueError(f"Expected the path of a folder of logs, not {repr(one)[:80]}.")
    return listed


def _split(location: Location) -> tuple[str | None, Path]:
    """Takes `name=DIR` apart. Both sides may have an `=` of their own, as a grid's folders do."""
    if isinstance(location, str) and not os.path.exists(os.path.expanduser(location)):
        for sign in re.finditer("=", location):
            name, path = location[: sign.start()], location[sign.end() :]
            if os.path.exists(os.path.expanduser(path)) or _is_reference(path):
                return name, Path(path)
    return None, Path(location)


def _is_reference(location: str) -> bool:
    return location.startswith(_REFERENCE) and not os.path.exists(location)


def _walk(
    root: Path, left_out: Notes, tally: collections.Counter[str]
) -> Iterator[tuple[Path, list[tuple[str, Path]]]]:
    """Yields each folder with its logs, and checks the limits before any file is opened."""

    def refuse(error: OSError) -> None:
        raise OSError(f"Cannot read the folder {error.filename}: {error.strerror}.")

    seen = set()
    for parent, children, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            left_out.append((Path(parent), "is a second way to a folder that is already read."))
            children.clear()
            continue
        seen.add(real)
        children[:] = [child for child in children if not _belongs_to_logs(Path(parent, child))]
        tally["files"] += len(names) + len(children)
        if tally["files"] > MAX_FILES:
            raise ValueError(f"{root} takes the count past the limit of {MAX_FILES:,} files.")
        children[:] = sorted((c for c in children if not c.startswith(".")), key=natural)

        logs = []
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            bsuite_id, suffix = paths.id_in(path.stem), path.suffix.lower()
            environment = paths.environment_in(path.stem)
            if suffix != ".csv":
                if (bsuite_id or environment) and suffix != ".json":
                    left_out.append((path, "is left out, as its name does not end in .csv."))
            elif environment:
                _check_size(path, tally)
                logs.append((environment, path))
            elif bsuite_id is None:
                cause = f"is no log, and is left out: a log's name starts with {paths.PREFIX}."
                left_out.append((path, cause))
            elif bsuite_id not in catalogue.SETTINGS:
                left_out.append((path, f"is left out, as {bsuite_id!r} is an unknown bsuite id."))
            else:
                _check_size(path, tally)
                logs.append((bsuite_id, path))
        if not (logs or children):
            left_out.append((Path(parent), "is a folder without logs, and is left out."))
        yield Path(parent), logs


def _belongs_to_logs(folder: Path) -> bool:
    """Says whether a folder holds what runs write beside their logs, such as agents, and no log."""
    if folder.name not in paths.BESIDE_LOGS:
        return False
    beside = {paths.name_below(path) for path in folder.parent.glob("*.*")}
    stems = {path.stem for path in folder.rglob("*.[cC][sS][vV]")} - beside
    return not any(paths.id_in(stem) or paths.environment_in(stem) for stem in stems)


def _check_size(path: Path, tally: collections.Counter[str]) -> None:
    size = path.stat().st_size if path.is_file() else 0
    tally["bytes"] += size
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path} has {size / 1e6:,.1f} MB, and the limit for a log is "
            f"{MAX_FILE_BYTES / 1e6:g} MB. Keep a row per episode at most."
        )
    if tally["bytes"] > MAX_TOTAL_BYTES:
        raise ValueError(
            f"{path.parent} takes the logs past the limit of {MAX_TOTAL_BYTES / 1e9:g} GB in all. "
            "Name fewer folders at a time."
        )


def natural(text: str) -> list[str | float]:
    """A key that sorts seed_2 before seed_10."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)", text)
    return [float(part) if place % 2 else part for place, part in enumerate(parts)]
