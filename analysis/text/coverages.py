"""Says in words how much of the suite each agent's logs cover."""

import collections
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...formats import records
from ..logs import Logs
from ..reading import discovery
from ..reading.logged_run import OtherRun, Run
from ..scoring.suite import EXPERIMENTS
from . import wording

_IDS = [bsuite_id for experiment in EXPERIMENTS.values() for bsuite_id in experiment.ids]
_MEANINGS = {
    "Failed": lambda run: run.failed,
    "Short (bsuite's averages count only the longest runs of a setting)": lambda run: (
        not (run.failed or completed(run))
    ),
    "Past the episode budget (later episodes do not count)": lambda run: run.status == "over",
    "Too short for a score": lambda run: not run.failed and math.isnan(run.score),
}


class Coverage(NamedTuple):
    agent: str
    full: bool
    headline: str
    details: list[str]
    as_planned: bool = True  # Every seed has the same ids, and each run did what it was asked to.


def describe(loaded: Logs) -> list[Coverage]:
    """Describes each agent that has run any of bsuite's ids."""
    on_bsuite = loaded._only(extra=False)
    return [
        _of_agent(agent, [run for run in on_bsuite._runs if run.agent == agent])
        for agent in on_bsuite._agents
    ]


def failures_elsewhere(loaded: Logs) -> list[str]:
    """Names the failed runs on the extra experiments and on environments that are no ids."""
    runs: list[Run | OtherRun] = [*loaded._only(extra=True)._runs, *loaded._others]
    return [
        f"Failed: {run.agent} on {run.bsuite_id}, seed {run.seed}: {_error(run.record)}"
        for run in runs
        if run.status == "failed"
    ]


def on_marks(loaded: Logs, agents: Collection[str]) -> list[str]:
    """Explains the marks in these agents' titles."""
    notes = {
        wording.PRIVILEGED: any(agent in loaded._privileged for agent in agents),
        wording.PERTURBED: any(agent in loaded._perturbed for agent in agents),
        wording.INT8: any("int8" in loaded._pixels.get(agent, "") for agent in agents),
    }
    faults = dict.fromkeys(x for agent in agents for x in loaded._superseded.get(agent, ()))
    notes[" ".join([wording.SUPERSEDED, *faults])] = bool(faults)
    return [note for note, applies in notes.items() if applies]


def completed(run: Run) -> bool:
    """Says whether a run did what it was asked to, which may be less than bsuite asks."""
    if run.failed or not run.short:
        return not run.failed
    if run.record.get("status") != "finished":
        return False
    last = {"episode": run.episodes, "steps": run.log.get("steps", [0])[-1]}
    return bool(run.record.get("stopped_early") or records.budget(run.record).is_spent(last))


def _of_agent(agent: str, runs: Sequence[Run]) -> Coverage:
    seeds = sorted({run.seed for run in runs})
    if len(runs) == len(seeds) * len(_IDS) and not any(run.short or run.failed for run in runs):
        headline = f"full sweep, {len(runs):,} of {len(runs):,} runs finished"
        return Coverage(
            agent, True, f"{headline}, {wording.counted(len(seeds), 'seed')}", _details(runs, seeds)
        )
    ids = len({run.bsuite_id for run in runs})
    scope = f"{ids} of {len(_IDS)} ids, {wording.counted(len(seeds), 'seed')}"
    headline = f"PARTIAL sweep, {scope}; {_outcomes(runs, expected=ids * len(seeds))}"
    as_planned = sum(map(completed, runs)) == ids * len(seeds)
    return Coverage(agent, False, headline, _details(runs, seeds), as_planned)


def _outcomes(runs: Sequence[Run], expected: int) -> str:
    done, failed = [run for run in runs if completed(run)], sum(run.failed for run in runs)
    finished = "finished"
    if brief := sum(run.short for run in done):
        some = f" ({brief:,}" if brief < len(done) else ""
        finished += f"{some} on a shorter budget than bsuite's{')' * bool(some)}"
    counts = {
        finished: len(done),
        "stopped short": len(runs) - len(done) - failed,
        "failed": failed,
        "missing": expected - len(runs),
    }
    (first, count), *rest = ((outcome, n) for outcome, n in counts.items() if n)
    start = f"{'all ' * (count > 1 and not rest)}{wording.counted(count, 'run')} {first}"
    return ", ".join([start, *(f"{n:,} {outcome}" for outcome, n in rest)])


def _details(runs: Sequence[Run], seeds: Sequence[int]) -> list[str]:
    """A study of a few experiments is not told that it lacks the others, one by one."""
    names = {run.experiment.name for run in runs}
    wanted = names if 2 * len(names) < len(EXPERIMENTS) else EXPERIMENTS
    missing = {seed: {i for name in wanted for i in EXPERIMENTS[name].ids} for seed in seeds}
    groups: dict[str, dict[int, set[str]]] = {"Missing": missing}
    groups |= {meaning: collections.defaultdict(set) for meaning in _MEANINGS}
    for run in runs:
        missing[run.seed].remove(run.bsuite_id)
        for meaning, applies in _MEANINGS.items():
            if applies(run):
                groups[meaning][run.seed].add(run.bsuite_id)
    details = [line for meaning, ids in groups.items() for line in _listed(meaning, ids, seeds)]
    failures = [run for run in runs if run.failed and run.record.get("error")]
    return details + [f"{run.bsuite_id} failed with: {_error(run.record)}" for run in failures[:1]]


def _listed(meaning: str, ids: Mapping[int, set[str]], seeds: Sequence[int]) -> Iterator[str]:
    seeds_of = collections.defaultdict(list)
    for seed in filter(ids.get, seeds):
        seeds_of[_ranges(ids[seed])].append(str(seed))
    for ranges, named in seeds_of.items():
        some = f" in seed {', '.join(named)}" if len(named) < len(seeds) else ""
        yield f"{meaning}{some}: {ranges}."


def _error(record: records.Record) -> str:
    return discovery.printable(str(record.get("error")))


def _ranges(ids: Iterable[str]) -> str:
    """Writes ids as --bsuite_id takes them."""
    present, parts = set(ids), []
    for name, experiment in EXPERIMENTS.items():
        has = [bsuite_id in present for bsuite_id in experiment.ids]
        for inside, places in itertools.groupby(range(len(has)), has.__getitem__):
            first, *rest = places
            if inside:
                span = f"/{first}-{rest[-1]}" if rest else f"/{first}"
                parts.append(name if all(has) else name + span)
    return ", ".join(parts)
