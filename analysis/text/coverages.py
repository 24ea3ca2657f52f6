"""Says in words how much of the suite each agent's logs cover."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from ..reading import discovery
from ..scoring.suite import EXPERIMENTS

_MEANINGS = {
    "missing": "Missing",
    "failed": "Failed",
    "short": "Short (bsuite's averages count only the longest runs of a setting)",
    "over": "Past the episode budget (later episodes do not count)",
}


class Coverage(NamedTuple):
    agent: str
    full: bool
    headline: str
    details: list[str]


def describe(by_run: pd.DataFrame) -> list[Coverage]:
    described = []
    for agent, runs in by_run.groupby("agent", sort=False):
        seeds, whole = runs.seed.nunique(), runs.status.isin(["finished", "over"])
        headline = (
            f"{'full sweep' if whole.all() else 'PARTIAL sweep'}, {whole.sum():,} of "
            f"{len(runs):,} runs finished, {seeds} seed{'s' * (seeds > 1)}"
        )
        groups = {meaning: runs[runs.status == status] for status, meaning in _MEANINGS.items()}
        groups["Too short for a score"] = runs[
            runs.score.isna() & ~runs.status.isin(["missing", "failed"])
        ]
        details = []
        for meaning, group in groups.items():
            seeds_of: dict[str, list[str]] = {}
            for seed, ids in group.groupby("seed").bsuite_id:
                seeds_of.setdefault(_ranges(ids), []).append(str(seed))
            for ids, named in seeds_of.items():
                some = f" in seed {', '.join(named)}" if len(named) < seeds else ""
                details.append(f"{meaning}{some}: {ids}.")
        for run in runs[runs.error.notna()].head(1).itertuples():
            details.append(f"{run.bsuite_id} failed with: {discovery.printable(str(run.error))}")
        described.append(Coverage(str(agent), bool(whole.all()), headline, details))
    return described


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
