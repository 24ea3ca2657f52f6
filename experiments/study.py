"""Runs a study: a file that names agents, environments and seeds, each with its settings."""

import os
from typing import Any

import pandas as pd

from ..checks.names import explain_unknown
from ..formats import study_files
from .scheduling import execution, results, studies

__all__ = ["run"]

_HOW = (
    *("workers", "scheduler", "shard", "vmap", "memory_gb", "checkpoint_seconds"),
    *("overwrite", "dry_run", "progress", "callback"),
)


def run(path: str | os.PathLike[str], **overrides: Any) -> pd.DataFrame:
    """Does what `bsuite-zoo run --study=PATH` does. Returns a row for each run.

    It takes the keywords of `sweep.run`, which override the file, and gives the same columns.
    """
    keys = ["hyperparameters" if key == "set" else key for key in study_files.KEYS]
    if unknown := [name for name in overrides if name not in (*keys, *_HOW)]:
        raise ValueError(explain_unknown("keyword", unknown[0], [*keys, *_HOW]))
    given = {name: x for name, x in overrides.items() if x is not None}
    options = execution.Options(**{name: given[name] for name in _HOW if name in given})
    what = {name: given[name] for name in keys if name in given}
    plan, *grids = studies.expand(path, what, options.overwrite)
    outcomes = execution.execute(plan, options)
    results.warn_of_failures(outcomes)
    return results.to_frame(outcomes, *grids)
