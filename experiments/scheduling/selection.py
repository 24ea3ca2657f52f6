"""Reads `--bsuite_id`: ids, ranges, experiments, tags and named sets, joined by commas."""

import re
from collections.abc import Iterable

from bsuite import sweep

from ...checks import names
from ...environments import catalogue, tasks
from ...formats import paths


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
    """Returns each selected id once, in bsuite's order."""
    parts = selection if isinstance(selection, Iterable) else [selection]
    text = selection if isinstance(selection, str) else ",".join(map(str, parts))
    terms = [term.strip() for term in text.split(",") if term.strip()]
    if not terms:
        raise ValueError("bsuite_id selects nothing. Try catch/0, catch, quick or SWEEP.")
    if gym := [term for term in terms if term.startswith(paths.GYM)]:
        if gym != terms:
            raise ValueError("Gymnasium's environments and bsuite's ids need separate commands.")
        return list(dict.fromkeys(gym))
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
        return [tasks.check_id(term)]
    name, first, last = match[1], int(match[2]), int(match[3])
    if first > last:
        raise ValueError(f"The range {term!r} runs backwards. Write {name}/{last}-{first}.")
    tasks.check_id(f"{name}/{last}")
    return [f"{name}/{index}" for index in range(first, last + 1)]
