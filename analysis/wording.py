"""Results, names and caveats in words, the same in the terminal, in tables and in the report."""

import collections
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from . import runs as kinds
from .discovery import printable
from .logs import Logs, Marks
from .runs import Run, grouped
from .suite import EXPERIMENTS, IDS

PARTIAL = (
    "* marks a score from missing, short or failed runs. It is not comparable with a full one."
)
EXTRA = (
    "The extra experiments are no part of bsuite or of its score. Their score is the share of a "
    "random agent's regret that is avoided after the last logged row in a run's first four fifths."
)
PRIVILEGED = (
    "A privileged agent reads the simulator's true state, so it is not ranked against the others."
)
PERTURBED = (
    "A perturbed agent saw changed observations, so its scores are NOT official bsuite scores."
)
INT8 = (
    "With int8 pixels, as in all logs that bsuite wrote, MNIST's bright pixels are negative. Such "
    "mnist scores are not comparable with those from unsigned pixels, or with published ones."
)
SUPERSEDED = "Superseded runs are of an earlier revision of their agent, and do not show today's."
ESTIMATES = (
    "These are estimates of what the whole sweep would score with this seed, and are no scores. "
    "The intervals allow for the ids that were not run, and not for other seeds."
)
SEE_ESTIMATE = (
    "For what the whole sweep would score, `bsuite-zoo estimate DIR` goes by these runs, and "
    "`bsuite-zoo estimate --agent=AGENT` first runs the ids that tell most."
)
INTERVALS = "Brackets give a 95% interval for the mean over seeds."
NONE_OF_RETURNS = "An interval needs two seeds, and returns that differ."

_SPELLED_OUT = {
    "memory_len": "memory length",
    "n_distractor": "distractors",
    "num_bits": "bits",
}


def words(name: str) -> str:
    """Gives the name of a tag, a mean, an experiment or its setting as a reader would write it."""
    return _SPELLED_OUT.get(name, name.replace("_", " "))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(values: Collection[int], unit: str = "") -> str:
    least, most = min(values), max(values)
    return f"{most:,}{unit}" if least == most else f"{least:,}{unit} to {most:,}{unit}"


def that_apply(notes: dict[str, Any]) -> list[str]:
    return [note for note, applies in notes.items() if applies]


def score(row: Any) -> str:
    return "-" if math.isnan(row.score) else share(row.score, row, digits=2)


def share(value: float, row: Any, digits: int = 3) -> str:
    """Gives a score or a probability, with the row's interval to so many digits."""
    interval = "" if math.isnan(row.low) else f" [{row.low:z.{digits}f}, {row.high:z.{digits}f}]"
    return f"{value:z.3f}{'' if row.finished else '*'}{interval}"


def amount(value: float, low: float, high: float, sign: str = "") -> str:
    """Gives a return and its interval, if it has one, to the same three or four digits."""
    size = max((abs(x) for x in (value, low, high) if math.isfinite(x)), default=0) or 1
    form = f"{sign}z,.{min(max(2 - math.floor(math.log10(size)), 0), 12)}f"
    return f"{value:{form}}" + ("" if math.isnan(low) else f" [{low:{form}}, {high:{form}}]")


def effect(row: Any) -> str:
    return f"{row.effect:+z.3f} [{row.low:+z.3f}, {row.high:+z.3f}]"


def lead(row: Any) -> str:
    """Gives an effect that has no known range."""
    return amount(row.effect, row.low, row.high, sign="+")


def chance(probability: float) -> str:
    """Never claims certainty, which a finite number of draws cannot give."""
    if 0.01 <= probability <= 0.99:
        return f"{probability:.2f}"
    return "< 0.01" if probability < 0.01 else "> 0.99"


def on_returns(runs: Iterable[Run]) -> str:
    """Says what they are over, which depends on where the logs have rows."""
    shares = span([round(100 * run.final_share) for run in runs], "%")
    return (
        "The mean return is over all episodes of a run, and the final return over its last "
        f"{shares}. Both include exploration."
    )


def title(loaded: Logs, agent: str, partial: bool = False) -> str:
    """Returns the agent's name with its marks, as tables and legends show it."""
    return with_marks(agent, *loaded.marks.get(agent, Marks()), partial)


def with_marks(
    agent: str, privileged: bool, perturbation: str, pixels: str, faults: Any, partial: bool = False
) -> str:
    in_its_name = perturbation.replace(",", "-") in agent
    shown = that_apply(
        {
            "privileged": privileged,
            "perturbed" if in_its_name else f"perturbed: {perturbation}": perturbation,
            f"{pixels} pixels": "int8" in pixels,
            "superseded": faults,
            "partial": partial,
        }
    )
    return f"{agent} ({', '.join(shown)})" if shown else agent


def on_marks(loaded: Logs, agents: Iterable[str]) -> list[str]:
    """Explains the marks in these agents' titles."""
    marks = [loaded.marks.get(agent, Marks()) for agent in agents]
    faults = dict.fromkeys(fault for x in marks for fault in x.faults)
    return that_apply(
        {
            PRIVILEGED: any(x.privileged for x in marks),
            PERTURBED: any(x.perturbation for x in marks),
            INT8: any("int8" in x.pixels for x in marks),
            " ".join([SUPERSEDED, *faults]): faults,
        }
    )


def ranges(ids: Collection[str]) -> str:
    """Writes ids as --bsuite_id takes them."""
    parts = []
    for name, experiment in EXPERIMENTS.items():
        has = [bsuite_id in ids for bsuite_id in experiment.ids]
        for inside, places in itertools.groupby(range(len(has)), has.__getitem__):
            first, *rest = places
            if inside:
                numbers = f"/{first}-{rest[-1]}" if rest else f"/{first}"
                parts.append(name if all(has) else name + numbers)
    return ", ".join(parts)


class Coverage(NamedTuple):
    """How much of the suite an agent's logs cover."""

    agent: str
    full: bool
    as_planned: bool  # Every seed has the same ids, and each run did what it was asked to.
    headline: str
    details: list[str]


def coverages(loaded: Logs) -> list[Coverage]:
    """Describes each agent that has run any of bsuite's ids."""
    found = []
    for agent, runs in grouped(loaded.rows(kinds.BSUITE), "agent").items():
        seeds, ids = len(grouped(runs, "seed")), len(grouped(runs, "bsuite_id"))
        full = sum(run.is_whole for run in runs) == len(IDS) * seeds
        as_planned = sum(run.completed for run in runs) == ids * seeds
        if full:
            headline = f"full sweep, {len(runs):,} of {len(runs):,} runs finished, "
            headline += counted(seeds, "seed")
        else:
            headline = f"PARTIAL sweep, {ids} of {len(IDS)} ids, {counted(seeds, 'seed')}; "
            headline += _outcomes(runs, expected=ids * seeds)
        found.append(Coverage(agent, full, as_planned, headline, _details(runs)))
    return found


def failures_elsewhere(loaded: Logs) -> list[str]:
    """Names the failed runs on the extra experiments and on environments that are no ids."""
    return [
        printable(f"Failed: {x.agent} on {x.bsuite_id}, seed {x.seed}: {x.record.get('error')}")
        for x in loaded.rows(kinds.EXTRA, kinds.OTHER)
        if x.status == "failed"
    ]


def _outcomes(runs: Sequence[Run], expected: int) -> str:
    done = [run for run in runs if run.completed]
    brief, finished = sum(run.status == "short" for run in done), "finished"
    if brief == len(done):
        finished += " on a shorter budget than bsuite's"
    elif brief:
        finished += f" ({brief:,} on a shorter budget than bsuite's)"
    failed = sum(run.status == "failed" for run in runs)
    counts = {
        finished: len(done),
        "stopped short": len(runs) - len(done) - failed,
        "failed": failed,
        "missing": expected - len(runs),
    }
    first, *rest = that_apply(counts)
    start = f"{counted(counts[first], 'run')} {first}"
    if counts[first] > 1 and not rest:
        return f"all {start}"
    return ", ".join([start, *(f"{counts[outcome]:,} {outcome}" for outcome in rest)])


_SHORTFALLS = {
    "Failed": lambda run: run.status == "failed",
    "Short (bsuite's averages count only the longest runs of a setting)": lambda run: (
        run.status == "short" and not run.completed
    ),
    "Past the episode budget (later episodes do not count)": lambda run: run.status == "over",
    "Too short for a score": lambda run: run.status != "failed" and math.isnan(run.score),
}


def _details(runs: Sequence[Run]) -> list[str]:
    """A study of a few experiments is not told that it lacks the others, one by one."""
    names, by_seed = grouped(runs, "experiment"), grouped(runs, "seed")
    wanted = names if 2 * len(names) < len(EXPERIMENTS) else EXPERIMENTS
    wanted_ids = {bsuite_id for name in wanted for bsuite_id in EXPERIMENTS[name].ids}
    details = []
    for meaning, applies in {"Missing": None, **_SHORTFALLS}.items():
        seeds_of = collections.defaultdict(list)
        for seed, own in by_seed.items():
            if applies:
                ids = {run.bsuite_id for run in own if applies(run)}
            else:
                ids = wanted_ids - {run.bsuite_id for run in own}
            if ids:
                seeds_of[ranges(ids)].append(str(seed))
        for listed, seeds in seeds_of.items():
            where = f" in seed {', '.join(seeds)}" if len(seeds) < len(by_seed) else ""
            details.append(f"{meaning}{where}: {listed}.")
    errors = [
        printable(f"{run.bsuite_id} failed with: {run.record['error']}")
        for run in runs
        if run.status == "failed" and run.record.get("error")
    ]
    return details + errors[:1]
