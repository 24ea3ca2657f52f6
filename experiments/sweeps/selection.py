"""Reads `--bsuite_id` and `--env`: what a plan trains on, before it is given seeds."""

import dataclasses
import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from bsuite import sweep

from ...checks import names
from ...environments import catalogue, families, mnist_data, outside
from ...environments.perturbations import Perturbation
from ...environments.tasks import Task, check_id
from ...formats import paths, records
from . import options
from .options import Request

_MAX_ENVIRONMENTS = 1000
_DEFAULT = options.OPTIONS["bsuite_id"].default


def tasks(request: Request) -> list[Task]:
    """Takes ids and their sets, or environments by name or as objects. Each task has seed 0."""
    given = next(x for x in (request.env, request.bsuite_id, _DEFAULT) if x is not None)
    terms, how = _terms(given), Perturbation.of(request.perturb)
    fixed, axes = request.env_set or {}, request.env_grid or {}
    if not any(map(is_environment, terms)):
        if request.env is not None:
            raise ValueError(f"--env must be such as {paths.FORMS}, not {request.env!r}.")
        if fixed or axes:
            raise ValueError(
                "A bsuite id has settings of its own. For others, name its family, as in "
                "--env=bsuite:catch."
            )
        found = [Task(name) for name in select(terms)]
    elif not all(map(is_environment, terms)):
        raise ValueError("bsuite's ids and other environments need separate commands.")
    elif (count := len(terms) * math.prod(map(len, axes.values()))) > _MAX_ENVIRONMENTS:
        raise ValueError(
            f"The plan has {count:,} environments, and the limit is {_MAX_ENVIRONMENTS:,}."
        )
    else:
        points = [*map(options.recordable, options.points(fixed, axes))]
        found = _distinct(
            task for term in terms for task in _environments(term, points, request.seeds)
        )
    needs_mnist = any(task.family == "mnist" for task in found)
    pixels = request.mnist_pixels or mnist_data.DEFAULT_PIXELS
    mnist = mnist_data.load(request.mnist_dir, pixels) if needs_mnist else None
    return [
        dataclasses.replace(task, perturbation=how, mnist=mnist if task.family == "mnist" else None)
        for task in found
    ]


def each(selection: Any) -> list[Any]:
    """Returns a selection's environments as they were given, or else its ids."""
    terms = _terms(selection)
    return terms if any(map(is_environment, terms)) else select(terms)


def only(found: list[Task]) -> Task:
    if len(found) != 1:
        raise ValueError(f"Name one id or environment, not {len(found):,}.")
    return found[0]


def is_environment(term: Any) -> bool:
    """Tells an environment, or the name of one, from an id or a set of ids."""
    if isinstance(term, str):
        return ":" in term or term.endswith(".py")
    return isinstance(term, os.PathLike) or callable(term) or hasattr(term, "step")


def _terms(selection: Any) -> list[Any]:
    several = isinstance(selection, Iterable) and not (
        isinstance(selection, str) or is_environment(selection)
    )
    terms: list[Any] = []
    for part in selection if several else [selection]:
        if isinstance(part, (str, os.PathLike)) or not is_environment(part):
            split = [term.strip() for term in str(part).split(",")]
            terms += [term for term in dict.fromkeys(split) if term and term not in terms]
        else:
            terms.append(part)
    return terms


def _environments(term: Any, points: list[dict[str, Any]], seeds: int) -> Iterator[Task]:
    """Each is made, so that wrong settings are refused at once. Only the first is checked too."""
    if isinstance(term, str) and (name := term.lower()).startswith(paths.BSUITE):
        for point in points:
            settings = families.checked(name.removeprefix(paths.BSUITE), point)
            yield Task(paths.with_settings(name, settings), name=name, chosen=settings)
        return
    found = outside.find(term)
    name, code, given = found.name, found.code, term if isinstance(term, str) else found.name
    for point in points:
        found = dataclasses.replace(found, code=code, settings=point).examined(
            check=point is points[0]
        )
        yield Task(paths.with_settings(name, point), name=given, chosen=point, outside=found)
    if found.holds_key and seeds > 1:
        raise ValueError(
            f"{name} draws from a JAX key of its own, so all seeds would meet the same episodes. "
            "Give it a parameter `seed`, and make the key from that."
        )
    if not found.is_seeded:
        warnings.warn(f"{name} {records.IGNORES_SEED}", stacklevel=1)


def _distinct(found: Iterable[Task]) -> list[Task]:
    by_file: dict[str, Task] = {}
    for task in found:
        if by_file.setdefault(paths.file_stem(task.bsuite_id).lower(), task) is not task:
            raise ValueError(
                f"Two environments of the plan would both be logged as {task.bsuite_id}. Drop one, "
                "or pass their class with an env_grid."
            )
    return list(by_file.values())


def named_sets() -> dict[str, list[str]]:
    """bsuite's constant for an experiment, such as DEEP_SEA, is its name in capitals."""
    experiments = catalogue.experiments()
    return {
        **experiments,
        **{tag: list(ids) for tag, ids in sweep.TAGS.items()},
        "sweep": list(sweep.SWEEP),
        "testing": list(sweep.TESTING),
        "quick": [ids[0] for ids in experiments.values() if ids[0] in sweep.SETTINGS],
        "extra": list(catalogue.EXTRA),
    }


def select(selection: str | Iterable[str]) -> list[str]:
    """Takes ids, ranges, experiments, tags and named sets. Gives each id once, in order."""
    parts = selection if isinstance(selection, Iterable) else [selection]
    text = selection if isinstance(selection, str) else ",".join(map(str, parts))
    terms = [term.strip() for term in text.split(",") if term.strip()]
    if not terms:
        raise ValueError("bsuite_id selects nothing. Try catch/0, catch, quick or SWEEP.")
    sets = named_sets()
    chosen = {bsuite_id for term in terms for bsuite_id in _expand(term.lower(), sets)}
    return [bsuite_id for bsuite_id in catalogue.ALL if bsuite_id in chosen]


def _expand(term: str, sets: dict[str, list[str]]) -> list[str]:
    if term in sets:
        return sets[term]
    if "/" not in term:
        nearest = names.nearest(term, sets)
        raise ValueError(
            f"Unknown bsuite_id {term!r}. The nearest is {nearest!r}; `bsuite-zoo list` shows "
            "the experiments and tags."
        )
    if not (match := re.fullmatch(r"(\w+)/([0-9]{1,9})-([0-9]{1,9})", term)):
        return [check_id(term)]
    name, first, last = match[1], int(match[2]), int(match[3])
    if first > last:
        raise ValueError(f"The range {term!r} runs backwards. Write {name}/{last}-{first}.")
    check_id(f"{name}/{last}")
    return [f"{name}/{index}" for index in range(first, last + 1)]
