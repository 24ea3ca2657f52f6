"""The tables of `score`. They have a row only where some agent has a result."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import pandas as pd

from ...checks.kinds import choice
from .. import aggregates, returns, scores
from ..aggregates import Ranges
from ..logs import Logs
from ..text import coverages, wording
from . import leads
from .table import Cell, Row, Table

LEVELS = ("experiment", "tag", "aggregate", "improvement", "extra", "environment")


def tables(loaded: Logs, by: str | None = None, normalise: Ranges = None) -> list[Table]:
    """Returns the table of one level or, by default, those that these logs call for."""
    match by and choice(*LEVELS).check("by", by):
        case "experiment" | "tag" | "extra" as level:
            found = [_of_scores(loaded, [level])]
        case "aggregate":
            found = [of_aggregates(loaded, normalise)]
        case "improvement":
            found = [of_improvement(loaded, normalise)]
        case "environment":
            found = [of_returns(loaded)]
        case _:
            found = []
            if loaded._only(extra=False)._runs:
                found.append(_of_scores(loaded, ["experiment", "tag"]))
            if loaded._only(extra=True)._runs:
                found.append(_of_scores(loaded, ["extra"]))
            if loaded._others:
                found.append(of_returns(loaded))
            if aggregates._called_for(loaded, normalise):
                found.append(of_aggregates(loaded, normalise))
    if not all(table.rows for table in found):
        raise ValueError(
            "No two of these agents can be set against each other."
            if by == "improvement"
            else f"These logs have no results by {by}."
        )
    return found


def that_ran(frame: pd.DataFrame) -> pd.DataFrame:
    """Keeps the experiments that some agent has run, or the tags where one has a score."""
    key, found = ("tag", frame.seeds) if "tag" in frame else ("experiment", frame.ids_found)
    return frame[frame[key].isin(frame[key][found > 0])]


def _of_scores(loaded: Logs, levels: Sequence[str]) -> Table:
    frames = [that_ran(getattr(scores, f"by_{level}")(loaded)) for level in levels]
    groups = []
    for frame in frames:
        key = "tag" if "tag" in frame else "experiment"
        rows: list[Row] = []
        for name, results in frame.groupby(key, sort=False):
            tasks = scores._MEMBERS[str(name)] if key == "tag" else [str(name)]
            best = leads.leader(loaded, results.dropna(subset="score"), tasks)
            cells = [Cell.of(wording.score(row), row.agent == best) for row in results.itertuples()]
            rows.append([str(name), *cells])
        groups += [rows] * bool(rows)
    shown = pd.concat(frames).dropna(subset="score")
    notes = {
        wording.EXTRA: levels == ["extra"],
        wording.PARTIAL: not shown.finished.all(),
        **_on_agents(loaded, loaded._agents),
        wording.INTERVALS: shown.low.notna().any(),
    }
    title = "Scores on the extra experiments" if levels == ["extra"] else "bsuite scores"
    return Table(
        f"{title}, {_seeds(shown.seeds)}" if len(shown) else title,
        ["", *map(loaded._title, loaded._agents)],
        groups,
        _that_apply(notes),
        _on_bold(shown),
    )


def of_returns(loaded: Logs) -> Table:
    frame, groups = returns.by_environment(loaded), []
    for name, results in frame.groupby("environment", sort=False):
        best = {}
        for kind in ("mean", "final"):
            bounds = results.assign(low=results[f"{kind}_low"], high=results[f"{kind}_high"])
            best[kind] = leads.leader(loaded, bounds, [str(name)])
        rows: list[Row] = []
        for row in results.itertuples():
            labels = "" if rows else str(name), loaded._title(row.agent)
            sizes = Cell(str(row.seeds)), Cell(f"{row.steps:,}")
            both = [Cell.of(wording.returns(row, kind), row.agent == best[kind]) for kind in best]
            rows.append([*labels, *sizes, *both])
        groups.append(rows)
    notes = {
        wording.on_returns(run.final_share for run in loaded._others): True,
        wording.UNFINISHED: not frame.finished.all(),
        **_on_agents(loaded, [*frame.agent]),
        wording.INTERVALS: frame.final_low.notna().any(),
        wording.NONE_OF_RETURNS: (frame.final_low.isna() & (frame.seeds > 1)).any(),
    }
    header = ["", "agent", "seeds", "steps", "mean return", "final return"]
    on_bold = _on_bold(frame.assign(low=frame.final_low))
    return Table("Returns", header, groups, _that_apply(notes), on_bold)


def of_aggregates(loaded: Logs, normalise: Ranges) -> Table:
    frame = aggregates.by_agent(loaded, normalise=normalise)
    tasks, left_out = aggregates._tasks(aggregates._all_scores(loaded, normalise))
    iqm, gap = (frame[frame["aggregate"] == name] for name in ("iqm", "optimality_gap"))
    columns = []
    for results, upright in ((iqm, iqm), (gap, gap.assign(low=-gap.high, high=-gap.low))):
        best = leads.leader(loaded, upright, tasks)
        columns.append(
            [
                Cell.of(wording.share(row.value, row), row.agent == best)
                for row in results.itertuples()
            ]
        )
    notes = {wording.AGGREGATES: True, **_on_tasks(left_out, normalise)}
    notes |= _on_intervals(frame) | _on_agents(loaded, [*iqm.agent])
    return Table(
        f"Scores across {_tasks_and_seeds(frame)}",
        ["", "IQM", "optimality gap"],
        [list(zip(map(loaded._title, iqm.agent), *columns, strict=True))],
        _that_apply(notes),
        _on_bold(frame),
    )


def of_improvement(loaded: Logs, normalise: Ranges) -> Table:
    frame = aggregates.improvement(loaded, normalise=normalise)
    _, left_out = aggregates._tasks(aggregates._all_scores(loaded, normalise))
    notes = {wording.IMPROVEMENT: True, **_on_tasks(left_out, normalise)}
    notes |= _on_intervals(frame) | _on_agents(loaded, [*frame.agent, *frame.baseline])
    rows: list[Row] = [
        [
            *map(loaded._title, (row.agent, row.baseline)),
            Cell.of(wording.share(row.probability, row)),
        ]
        for row in frame.itertuples()
    ]
    return Table(
        "Probability of improvement" + (f" across {_tasks_and_seeds(frame)}" if rows else ""),
        ["A", "B", "P(a run of A beats one of B)"],
        [rows],
        _that_apply(notes),
    )


def _on_agents(loaded: Logs, agents: Collection[str]) -> dict[str, bool]:
    return dict.fromkeys(coverages.on_marks(loaded, agents), True)


def _on_intervals(frame: pd.DataFrame) -> dict[str, bool]:
    return {
        wording.PARTIAL: not frame.finished.all(),
        wording.ACROSS_TASKS: frame.low.notna().any(),
        wording.NONE_ACROSS_TASKS: frame.low.isna().any(),
    }


def _on_tasks(left_out: Sequence[str], normalise: Ranges) -> dict[str, bool]:
    ranges = [f"{name} from {low:g} to {high:g}" for name, (low, high) in (normalise or {}).items()]
    return {
        f"Left out, as some agent has no score: {', '.join(left_out)}.": bool(left_out),
        f"These final returns count as the scores 0 to 1: {'; '.join(ranges)}.": bool(ranges),
    }


def _on_bold(shown: pd.DataFrame) -> str:
    if shown.agent.nunique() < 2 or shown.low.isna().all():
        return ""
    return leads.RULE


def _that_apply(notes: Mapping[str, bool]) -> list[str]:
    return [note for note, applies in notes.items() if applies]


def _tasks_and_seeds(frame: pd.DataFrame) -> str:
    return f"{wording.counted(frame.tasks.max(), 'task')}, {_seeds(frame.seeds)}"


def _seeds(counts: Iterable[int]) -> str:
    fewest, most = min(counts), max(counts)
    return f"with {f'{fewest} to ' * (fewest < most)}{wording.counted(most, 'seed')}"
