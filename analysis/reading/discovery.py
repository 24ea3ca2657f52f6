"""Finds the logs under the folders that a user names, and whose they are."""

import collections
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...environments import catalogue
from ...formats import label_files, paths
from ...formats.versions import DamagedError
from . import shipped

MAX_FILE_BYTES = 16 * 10**6
MAX_TOTAL_BYTES = 2 * 10**9
MAX_FILES = 300_000  # Room for the logs and records of the largest sweep.

Location = str | os.PathLike[str]
Locations = Location | Iterable[Location] | Mapping[str, Location | Iterable[Location]]

_SEED_FOLDER = re.compile(r"seed[ _=-]?([0-9]{1,10})", re.IGNORECASE)


class Folder(NamedTuple):
    """The logs of one seed of one agent."""

    agent: str
    seed: int | None  # As far as the folder's name tells.
    logs: list[tuple[str, Path]]  # With their ids, or what their names tell of an environment.
    packed: Mapping[Path, bytes] | None = None  # The files of reference results.


class Found(NamedTuple):
    folders: list[Folder]
    left_out: list[tuple[Path, str]]  # With a cause, worded to follow the name.


def find(locations: Locations) -> Found:
    left_out: list[tuple[Path, str]] = []
    tally: collections.Counter[str] = collections.Counter()
    labelled = []
    for name, root in _named(locations):
        if _is_reference(str(root)):
            agent = name or str(root)
            labelled += [(agent, folder) for folder in _of_reference(agent, str(root))]
            continue
        skipped = len(left_out)
        found = {path: logs for path, logs in _walk(root, left_out, tally) if logs}
        if not found:
            files = [note for note in left_out[skipped:] if note[0] != root]
            hint = "".join(f" {path} {cause}" for path, cause in files[:3])
            example = paths.file_stem("catch/0")
            raise ValueError(f"{root} holds no bsuite logs, such as {example}.csv.{hint}")
        for path, logs in list(found.items()):
            extra = all(bsuite_id in catalogue.EXTRA for bsuite_id, _ in logs)
            if extra and path.name == paths.EXTRA_FOLDER and path != root:
                found.setdefault(path.parent, []).extend(found.pop(path))
        below = {path: path.relative_to(root).parts for path in found}
        agents = {
            path: "/".join(part for part in parts if not _SEED_FOLDER.fullmatch(part))
            for path, parts in below.items()
        }
        several = len(set(agents.values())) > 1
        labels = {path: label for path in found if (label := _label_of(path, left_out))}
        in_order = sorted(found, key=lambda x: labels[x].position if x in labels else math.inf)
        for path in in_order:
            logs, own = found[path], labels[path].text if path in labels else agents[path]
            if name is not None:
                short = long = f"{name}/{own}" if several and own else name
            else:
                short = own or Path(os.path.abspath(root)).name or str(root)
                long = (root / agents[path]).as_posix()
            seeds = [
                int(m[1]) for p in (root.name, *below[path]) if (m := _SEED_FOLDER.fullmatch(p))
            ]
            labelled.append((long, Folder(short, seeds[-1] if seeds else None, logs)))

    # Folders become one agent only if the user gave them one name.
    sources = collections.defaultdict(set)
    for long, folder in labelled:
        sources[folder.agent].add(long)
    folders = [
        folder._replace(agent=printable(long if len(sources[folder.agent]) > 1 else folder.agent))
        for long, folder in labelled
    ]
    return Found(folders, left_out)


def _of_reference(agent: str, location: str) -> Iterator[Folder]:
    packed = shipped.files(location)
    for parent in sorted({path.parent for path in packed}):
        logs = [path for path in packed if path.parent == parent and path.suffix == ".csv"]
        yield Folder(agent, None, [(str(paths.id_in(path.stem)), path) for path in logs], packed)


def _label_of(folder: Path, left_out: list[tuple[Path, str]]) -> label_files.Label | None:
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
    return location.startswith(shipped.PREFIX) and not os.path.exists(location)


def _walk(
    root: Path, left_out: list[tuple[Path, str]], tally: collections.Counter[str]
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
