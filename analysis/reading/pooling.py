"""Runs count as one agent, or as seeds on one environment, only if their configs agree."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...formats import records, run_config
from . import discovery
from .logged_run import OtherRun, Run

_AnyRun = Run | OtherRun
_Values = dict[tuple[str, str], Any]

_ENVIRONMENT = ("environment_settings", "environment_code")
_PLAYING = ("adaptations", "max_episode_steps", "backend", *run_config.LENGTH)


def kept_apart(runs: Sequence[_AnyRun]) -> tuple[list[_AnyRun], list[str]]:
    """Adds to a name that stands for several things what tells them apart. Says where it did."""
    named: list[Any] = list(runs)
    notes: list[str] = []
    configs = {run.path: records.config_of(run.record) for run in runs if run.record}

    def split(
        attribute: str, group: Callable[[Any], Any], values: Callable[[Any], _Values]
    ) -> None:
        groups = collections.defaultdict(list)
        for place, run in enumerate(named):
            if run.record and (key := group(run)):
                groups[key].append(place)
        for places in groups.values():
            name, marks = (
                getattr(named[places[0]], attribute),
                _marks([values(named[x]) for x in places]),
            )
            for place, mark in zip(places, marks, strict=False):
                named[place] = dataclasses.replace(named[place], **{attribute: f"{name} [{mark}]"})
            if marks:
                listed = "; ".join(dict.fromkeys(marks))
                notes.append(f"The runs of {name} differ, and are scored apart: {listed}.")

    def flat(*fields: str) -> Callable[[Any], _Values]:
        return lambda run: configs[run.path].flat(fields)

    def as_played(run: OtherRun) -> _Values:
        return flat(*_PLAYING)(run) | {("", "pixel_ranges"): run.record.get("pixel_ranges")}

    split("agent", lambda run: run.agent, flat(*run_config.AGENT))
    split("agent", lambda run: isinstance(run, Run) and run.agent, flat("backend"))
    split("agent", lambda run: run.record["mnist"] and run.agent, flat("mnist"))
    split("bsuite_id", lambda run: isinstance(run, OtherRun) and run.bsuite_id, flat(*_ENVIRONMENT))
    split("agent", lambda run: isinstance(run, OtherRun) and (run.agent, run.bsuite_id), as_played)
    order = {agent: place for place, agent in enumerate(dict.fromkeys(run.agent for run in named))}
    kept = [*_independent(sorted(named, key=lambda run: order[run.agent]), notes)]
    return kept, [*dict.fromkeys(notes)]


def _marks(values: list[_Values]) -> list[str]:
    """Returns such as "epsilon=0.1" for each of these, or nothing if they all agree."""
    kinds: list[_Values] = []
    places = []
    keys = [*dict.fromkeys(key for one in values for key in one)]
    for one in ({key: x.get(key, run_config.UNSET) for key in keys} for x in values):
        # An earlier record may leave a value open, so each must agree with all of its kind.
        places.append(next((n for n, kind in enumerate(kinds) if kind == one), len(kinds)))
        kinds += [one] * (places[-1] == len(kinds))
        kinds[places[-1]] |= {
            key: x for key, x in one.items() if kinds[places[-1]][key] is records.UNKNOWN
        }
    differing = [key for key in keys if any(kind[key] != kinds[0][key] for kind in kinds)]
    if ("agent", "agent") in differing and len({kind["agent", "agent"] for kind in kinds}) == len(
        kinds
    ):
        differing = [("agent", "agent")]
    marks = [", ".join(_worded(key, kind[key]) for key in differing) for kind in kinds]
    return [discovery.printable(marks[place]) for place in places] if differing else []


def _worded(key: tuple[str, str], value: Any) -> str:
    return f"code={str(value)[:8]}" if "code" in key[0] else f"{key[1]}={run_config.shown(value)}"


def _independent(runs: Sequence[_AnyRun], notes: list[str]) -> Iterator[_AnyRun]:
    seen = set()
    for run in runs:
        if run.record.get("ignores_seed") and (run.agent, run.bsuite_id) in seen:
            notes.append(f"{run.bsuite_id} {records.IGNORES_SEED}")
        else:
            seen.add((run.agent, run.bsuite_id))
            yield run
