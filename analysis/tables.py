"""The tables of `score` and `compare`, and those as text for a paper or a README."""

import collections
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from ..checks.kinds import choice
from ..formats import records
from ..formats.log_rows import Budget
from . import aggregates, conclusions, logs, returns, scores, typesetting, wording
from .aggregates import Ranges
from .conclusions import Comparison
from .logs import Logs
from .models import ranking
from .runs import BSUITE, EXTRA, OTHER, Run
from .suite import MEMBERS
from .typesetting import Cell, Row, Table
from .wording import that_apply, title

__all__ = ["latex", "markdown"]

LEVELS = ("experiment", "tag", "aggregate", "improvement", "extra", "environment")
_BOLD_BEST = (
    "The best is in bold only where its interval overlaps no other agent's, and all had the same "
    "tasks and budgets."
)
_BOLD_DIFFERENCE = "A difference is in bold where its interval excludes 0."
_UNFINISHED = "* marks returns from short or failed runs, or from runs of different lengths."
_AGGREGATES = (
    "The interquartile mean (IQM) is the mean of all scores but the lowest and the highest "
    "quarter, each rounded down. The optimality gap is the mean shortfall from a score of 1, so "
    "lower is better."
)


def latex(
    results: logs.Source | Comparison, *, by: str | None = None, normalise: Ranges = None
) -> str:
    """Returns booktabs tables of the scores in some folders, or of a comparison.

    `by` picks one table of scores, and `normalise` is that of `aggregates`.
    """
    return typesetting.latex(*_content(results, by, normalise))


def markdown(
    results: logs.Source | Comparison, *, by: str | None = None, normalise: Ranges = None
) -> str:
    """Returns the tables of `latex` in GitHub's Markdown."""
    return typesetting.markdown(*_content(results, by, normalise))


def _content(
    results: logs.Source | Comparison, by: str | None, normalise: Ranges
) -> tuple[list[Table], list[str]]:
    """Returns the tables, and the remarks that go with them."""
    if isinstance(results, Comparison):
        if by or normalise:
            raise ValueError("by and normalise are for the tables of scores, not of a comparison.")
        found = [*of_rankings(results), *of_effects(results), *_of_leads_in_return(results)]
        return found, [*results.sentences, *results.warnings]
    loaded = logs.load(results)
    partial = [f"{x.agent}: {x.headline}." for x in wording.coverages(loaded) if not x.full]
    return of_logs(loaded, by, normalise), partial + wording.failures_elsewhere(loaded)


def of_logs(loaded: Logs, by: str | None = None, normalise: Ranges = None) -> list[Table]:
    """Returns the table of one level or, by default, those that these logs call for."""
    match by and choice(*LEVELS).check("by", by):
        case "experiment" | "tag" | "extra" as level:
            found = [_of_scores(loaded, [level])]
        case "aggregate":
            found = [of_aggregates(loaded, normalise)]
        case "improvement":
            found = [of_improvement(loaded, normalise)]
            if not found[0].rows:
                raise ValueError("No two of these agents can be set against each other.")
        case "environment":
            found = [of_returns(loaded)]
        case _:
            found = []
            if loaded.agents(BSUITE):
                found.append(_of_scores(loaded, ["experiment", "tag"]))
            if loaded.agents(EXTRA):
                found.append(_of_scores(loaded, ["extra"]))
            if loaded.agents(OTHER):
                found.append(of_returns(loaded))
            if aggregates.is_called_for(loaded, normalise):
                found.append(of_aggregates(loaded, normalise))
    if not all(table.rows for table in found):
        raise ValueError(f"These logs have no results by {by}.")
    return found


def _of_scores(loaded: Logs, levels: Sequence[str]) -> Table:
    """It has a row only where some agent has a result."""
    frames = [scores.that_ran(getattr(scores, f"by_{level}")(loaded)) for level in levels]
    groups = []
    for frame in frames:
        rows: list[Row] = []
        for name, results in frame.groupby("tag" if "tag" in frame else "experiment", sort=False):
            best = _leader(loaded, results.dropna(subset="score"), MEMBERS.get(name, [name]))
            cells = [Cell.of(wording.score(row), row.agent == best) for row in results.itertuples()]
            rows.append([wording.words(name), *cells])
        if rows:
            groups.append(rows)
    shown, agents = pd.concat(frames).dropna(subset="score"), loaded.agents(BSUITE, EXTRA)
    notes = {
        wording.EXTRA: levels == ["extra"],
        wording.PARTIAL: not shown.finished.all(),
        **dict.fromkeys(wording.on_marks(loaded, agents), True),
        wording.INTERVALS: shown.low.notna().any(),
    }
    caption = "Scores on the extra experiments" if levels == ["extra"] else "bsuite scores"
    if len(shown):
        caption += f", {_seeds(shown)}"
    header = ["", *(title(loaded, agent) for agent in agents)]
    return Table(caption, header, groups, that_apply(notes), _on_bold(shown))


def of_returns(loaded: Logs) -> Table:
    frame, groups = returns.by_environment(loaded), []
    for name, results in frame.groupby("environment", sort=False):
        best = {}
        for kind in ("mean", "final"):
            ends = results.assign(low=results[f"{kind}_low"], high=results[f"{kind}_high"])
            best[kind] = _leader(loaded, ends, [name])
        rows: list[Row] = []
        for row in results.itertuples():
            labels = "" if rows else name, title(loaded, row.agent)
            sizes = Cell(str(row.seeds)), Cell(f"{row.steps:,}")
            both = [Cell.of(_return(row, kind), row.agent == best[kind]) for kind in best]
            rows.append([*labels, *sizes, *both])
        groups.append(rows)
    notes = {
        wording.on_returns(loaded.rows(OTHER)): True,
        _UNFINISHED: not frame.finished.all(),
        **dict.fromkeys(wording.on_marks(loaded, frame.agent), True),
        wording.INTERVALS: frame.final_low.notna().any(),
        wording.NONE_OF_RETURNS: (frame.final_low.isna() & (frame.seeds > 1)).any(),
    }
    header = ["", "agent", "seeds", "steps", "mean return", "final return"]
    on_bold = _on_bold(frame.assign(low=frame.final_low))
    return Table("Returns", header, groups, that_apply(notes), on_bold)


def _return(row: Any, kind: str) -> str:
    text = wording.amount(*(getattr(row, f"{kind}_{part}") for part in ("return", "low", "high")))
    return text if row.finished else f"{text} *"


def of_aggregates(loaded: Logs, normalise: Ranges) -> Table:
    frame = aggregates.by_agent(loaded, normalise=normalise)
    tasks, left_out = aggregates.tasks(loaded, normalise)
    iqm, gap = (frame[frame["aggregate"] == name] for name in ("iqm", "optimality_gap"))
    highest = _leader(loaded, iqm, tasks)
    lowest = _leader(loaded, gap.assign(low=-gap.high, high=-gap.low), tasks)
    rows: list[Row] = [
        [
            title(loaded, a.agent),
            Cell.of(wording.share(a.value, a), a.agent == highest),
            Cell.of(wording.share(b.value, b), b.agent == lowest),
        ]
        for a, b in zip(iqm.itertuples(), gap.itertuples(), strict=True)
    ]
    notes = [_AGGREGATES, *_on_tasks(frame, left_out, normalise)]
    notes += wording.on_marks(loaded, iqm.agent)
    header = ["", "IQM", "optimality gap"]
    return Table(f"Scores{_across(frame)}", header, [rows], notes, _on_bold(frame))


def of_improvement(loaded: Logs, normalise: Ranges) -> Table:
    frame = aggregates.improvement(loaded, normalise=normalise)
    rows: list[Row] = []
    for row in frame.itertuples():
        chance = Cell.of(wording.share(row.probability, row))
        rows.append([title(loaded, row.agent), title(loaded, row.baseline), chance])
    notes = ["The task is drawn at random, and a tie counts half."]
    notes += _on_tasks(frame, aggregates.tasks(loaded, normalise)[1], normalise)
    notes += wording.on_marks(loaded, [*frame.agent, *frame.baseline])
    header = ["A", "B", "P(a run of A beats one of B)"]
    return Table(f"Probability of improvement{_across(frame)}", header, [rows], notes)


def of_rankings(result: Comparison) -> Iterator[Table]:
    """Yields a table for each grid of three settings or more, from the best to the worst."""
    grids = result.ranking[result.ranking.grid != ranking.ALL]
    for (environment, agent), ranks in grids.groupby(["environment", "grid"], sort=False):
        best, *others = ranks.itertuples()
        if len(others) < 2:
            continue
        clear = not any(row.tied for row in others)
        rows: list[Row] = [[title(result.logs, best.agent), Cell("best", bold=clear), Cell("")]]
        for row in others:
            verdict = "cannot be told from it" if row.tied else "behind"
            verdict = "no interval" if math.isnan(row.low) else verdict
            rows.append([title(result.logs, row.agent), Cell.of(wording.lead(row)), Cell(verdict)])
        by, notes = f"final return on {environment}", []
        if environment == ranking.BSUITE:
            by, notes = "score per run", conclusions.on_episodes(result)
        notes += [f"The intervals allow for a pick among {len(ranks)}."]
        notes += wording.on_marks(result.logs, ranks.agent)
        header = ["", f"less the best [{conclusions.percent(result.prob)} interval]", ""]
        on_bold = "The best is in bold only if all others are clearly behind."
        yield Table(f"The settings of {agent}, by {by}", header, [rows], notes, on_bold)


def of_effects(result: Comparison) -> Iterator[Table]:
    """Yields a table for each pair of agents that is worth showing."""
    for a, b, effects in conclusions.contrasts(result):
        pair = f"A = {title(result.logs, a)} and B = {title(result.logs, b)}"
        rows: list[Row] = [
            [wording.words(row.tag), *_lead(wording.effect(row), row)]
            for row in effects.itertuples()
        ]
        notes = conclusions.on_episodes(result) + wording.on_marks(result.logs, [a, b])
        caption = f"Difference in score per run between {pair}"
        yield Table(caption, ["", *_lead_header(result)], [rows], notes, _BOLD_DIFFERENCE)


def _of_leads_in_return(result: Comparison) -> Iterator[Table]:
    groups = []
    for name, pairs in conclusions.shown_returns(result).groupby("environment", sort=False):
        rows: list[Row] = []
        for row in pairs.itertuples():
            titles = title(result.logs, row.agent), title(result.logs, row.baseline)
            rows.append(["" if rows else name, *titles, *_lead(wording.lead(row), row)])
        groups.append(rows)
    if groups:
        header = ["", "A", "B", *_lead_header(result)]
        notes = wording.on_marks(result.logs, [*result.returns.agent, *result.returns.baseline])
        yield Table("Difference in final return", header, groups, notes, _BOLD_DIFFERENCE)


def _lead_header(result: Comparison) -> list[str]:
    return [f"A - B [{conclusions.percent(result.prob)} interval]", "P(A beats B)"]


def _lead(effect: str, row: Any) -> list[Cell]:
    chance = "-" if math.isnan(row.p_better) else wording.chance(row.p_better)
    return [Cell.of(effect, bold=conclusions.is_clear(row)), Cell(chance)]


def _on_tasks(frame: pd.DataFrame, left_out: Iterable[str], normalise: Ranges) -> list[str]:
    """Returns the notes of a summary across tasks."""
    ranges = [f"{name} from {low:g} to {high:g}" for name, (low, high) in (normalise or {}).items()]
    names = [name if name in (normalise or ()) else wording.words(name) for name in left_out]
    notes = {
        f"Left out, as some agent has no score: {', '.join(names)}.": names,
        f"These final returns count as the scores 0 to 1: {'; '.join(ranges)}.": ranges,
        wording.PARTIAL: not frame.finished.all(),
        "Brackets give a 95% interval over seeds, for these very tasks.": frame.low.notna().any(),
        "An interval needs two seeds on every task.": frame.low.isna().any(),
    }
    return that_apply(notes)


def _across(frame: pd.DataFrame) -> str:
    if frame.empty:
        return ""
    return f" across {wording.counted(frame.tasks.max(), 'task')}, {_seeds(frame)}"


def _seeds(frame: pd.DataFrame) -> str:
    return f"with {wording.span(frame.seeds)} {'seed' if frame.seeds.max() == 1 else 'seeds'}"


def _on_bold(shown: pd.DataFrame) -> str:
    return _BOLD_BEST if shown.agent.nunique() > 1 and shown.low.notna().any() else ""


def _leader(loaded: Logs, results: pd.DataFrame, tasks: Collection[str]) -> str | None:
    """Returns the agent whose interval lies above all others, if the contest was fair.

    `results` has `agent`, `low` and `high`, from these experiments or environments.
    """
    ranked = results if results.privileged.all() else results[~results.privileged]
    if len(ranked) < 2 or ranked.low.isna().any():
        return None
    best, *rest = ranked.sort_values("low", ascending=False).itertuples()
    # Equal scores without spread can differ in their last bits.
    clear = all(best.low > other.high and not math.isclose(best.low, other.high) for other in rest)
    return best.agent if clear and _ran_alike(loaded, set(ranked.agent), tasks) else None


def _ran_alike(loaded: Logs, agents: Collection[str], tasks: Collection[str]) -> bool:
    """Says whether all have the same tasks, and each seed of a task the same work."""
    work = collections.defaultdict(set)
    for run in loaded.rows():
        task = run.bsuite_id if run.kind == OTHER else run.experiment
        if run.agent in agents and task in tasks:
            if run.status == "failed":
                return False
            seen = run.record.get("perturbation"), run.pixels
            work[task, run.agent, run.seed].add((run.bsuite_id, _length(run), str(seen)))
    found = {task for task, _, _ in work}
    everywhere = len({(task, agent) for task, agent, _ in work}) == len(found) * len(agents)
    return everywhere and len({frozenset(runs) for runs in work.values()}) == len(found)


def _length(run: Run) -> Budget:
    """Returns the budget of a run that spent it, and how far any other came."""
    if run.kind == OTHER:
        return run.budget if run.completed else Budget(run.episodes)
    if "num_steps" in run.record and run.record["status"] == "finished":
        return records.budget(run.record)
    return run.budget
