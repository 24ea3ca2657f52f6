"""The tables of `compare`."""

import math
from typing import TYPE_CHECKING, Any

from ..models import ranking
from ..text import conclusions, coverages, wording
from .table import Cell, Row, Table

if TYPE_CHECKING:
    from ..comparison import Comparison

_ON_BOLD = "A difference is in bold where its interval excludes 0."


def tables(result: "Comparison") -> list[Table]:
    return [*of_rankings(result), *of_effects(result), *_of_returns(result)]


def of_rankings(result: "Comparison") -> list[Table]:
    """Returns a table for each grid of three settings or more, from the best to the worst."""
    found = []
    grids = result.ranking[result.ranking.grid != ranking.ALL]
    for (environment, agent), ranks in grids.groupby(["environment", "grid"], sort=False):
        best, *others = ranks.itertuples()
        if len(others) < 2:
            continue
        clear = not any(row.tied for row in others)
        rows: list[Row] = [[result._logs._title(best.agent), Cell("best", bold=clear), Cell("")]]
        for row in others:
            lead = Cell.of(wording.amount(row.effect, row.low, row.high, sign="+"))
            verdict = "cannot be told from it" if row.tied else "behind"
            verdict = "no interval" if math.isnan(row.low) else verdict
            rows.append([result._logs._title(row.agent), lead, Cell(verdict)])
        by = "score per run" if environment == ranking.BSUITE else f"final return on {environment}"
        header = ["", f"less the best [{100 * result.prob:g}% interval]", ""]
        notes = [f"The intervals allow for a pick among {len(ranks)}."]
        notes += coverages.on_marks(result._logs, [*ranks.agent])
        on_bold = "The best is in bold only if all others are clearly behind."
        found.append(Table(f"The settings of {agent}, by {by}", header, [rows], notes, on_bold))
    return found


def of_effects(result: "Comparison") -> list[Table]:
    """Returns a table for each pair of agents that is worth showing."""
    title = result._logs._title
    return [
        Table(
            f"Difference in score per run between A = {title(a)} and B = {title(b)}",
            ["", *_columns(result)],
            [[[row.tag, *_cells(wording.effect(row), row)] for row in effects.itertuples()]],
            coverages.on_marks(result._logs, [a, b]),
            _ON_BOLD,
        )
        for a, b, effects in conclusions.contrasts(result)
    ]


def _of_returns(result: "Comparison") -> list[Table]:
    if result.returns.empty:
        return []
    groups = []
    for name, pairs in conclusions.shown_returns(result).groupby("environment", sort=False):
        rows: list[Row] = []
        for row in pairs.itertuples():
            lead = wording.amount(row.effect, row.low, row.high, sign="+")
            titles = map(result._logs._title, (row.agent, row.baseline))
            rows.append(["" if rows else str(name), *titles, *_cells(lead, row)])
        groups.append(rows)
    header = ["", "A", "B", *_columns(result)]
    notes = coverages.on_marks(result._logs, [*result.returns.agent, *result.returns.baseline])
    return [Table("Difference in final return", header, groups, notes, _ON_BOLD)]


def _columns(result: "Comparison") -> list[str]:
    return [f"A - B [{100 * result.prob:g}% interval]", "P(A beats B)"]


def _cells(effect: str, row: Any) -> list[Cell]:
    chance = "-" if math.isnan(row.p_better) else wording.chance(row.p_better)
    return [Cell.of(effect, bold=row.low > 0 or row.high < 0), Cell(chance)]
