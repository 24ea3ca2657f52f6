"""What a tuning found, and how that is put in words."""

import dataclasses
import math
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ...analysis import wording
from ...formats.tuning_files import FAILED, FINISHED, PRUNED, Trial
from ..sweeps import selection
from ..sweeps.factory import Agent
from ..sweeps.options import OPTIONS


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What a tuning found. docs/tuning.md describes each part."""

    best: dict[str, Any]
    best_trial: int
    value: float  # Of the winner, on the seeds that chose it.
    held_out: dict[str, Any]
    trials: pd.DataFrame
    measure: str
    search: dict[str, dict[str, Any]]
    command: str | None
    folder: Path

    def __repr__(self) -> str:
        counts, held_out = self.trials.status.value_counts(), self.held_out
        tally = ", ".join(f"{counts.get(name, 0)} {name}" for name in (FINISHED, PRUNED, FAILED))
        fresh = f"On {len(held_out['seeds'])} seeds that played no part"
        lines = [
            f"Best of {wording.counted(len(self.trials), 'trial')} ({tally}): number "
            f"{self.best_trial}, with {assignments(self.best)}",
            f"Its {self.measure} on the seeds that chose it, which flatter it: {self.value:.4g}",
            f"{fresh}, with 95% intervals:",
            f"  the winner    {_estimate(held_out['best'])}",
            f"  the defaults  {_estimate(held_out['defaults'])}",
            f"  the gain      {_estimate(held_out['gain'], sign='+')}",
            _verdict(held_out),
        ]
        return "\n".join(lines + ["To run the winner:", f"  {self.command}"] * bool(self.command))


def line(trial: Trial, share_run: float) -> str:
    start = f"Trial {trial.number}, {assignments(trial.hyperparameters)}"
    if trial.status == FAILED:
        return f"{start}: failed. {trial.error}"
    pruned = f", pruned at {share_run:.0%}" * (trial.status == PRUNED)
    return f"{start}: {trial.values[-1]:.4g}{pruned}"


def assignments(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _estimate(of: Mapping[str, Any], sign: str = "") -> str:
    known = not math.isnan(of["mean"])
    text = wording.amount(of["mean"], of["low"], of["high"], sign) if known else "unknown"
    if failed := of.get("failed"):
        text += f", as {wording.counted(failed, 'seed')} failed{' and scored 0' * known}"
    return text


def _verdict(held_out: Mapping[str, Any]) -> str:
    gain = held_out["gain"]
    if failed := held_out["best"]["failed"]:
        return f"The winner is unreliable: it failed on {failed} of {len(gain['values'])} seeds."
    if math.isnan(gain["mean"]):
        return "The winner finished on every seed, and the defaults did not."
    if math.isnan(gain["low"]):
        return f"The gain may be luck. {wording.NONE_OF_RETURNS}"
    if gain["low"] > 0 or gain["high"] < 0:
        return (
            f"The winner is clearly {'better' if gain['low'] > 0 else 'worse'} than the defaults."
        )
    return "The winner cannot be told from the defaults."


def naming_flags(bsuite_id: Any, agent: Agent, are_ids: bool) -> dict[str, Any]:
    """Returns the flags that name these, or none if one is an object that no flag can name."""
    tasks = [bsuite_id] if isinstance(bsuite_id, str) else selection.each(bsuite_id)
    if not all(isinstance(x, (str, os.PathLike)) for x in (agent, *tasks)):
        return {}
    return {"agent": agent, "bsuite_id" if are_ids else "env": ",".join(map(str, tasks))}


def command(flags: Mapping[str, Any]) -> str:
    """Takes the keywords of `sweep.run`."""
    words = ["bsuite-zoo", "run"]
    for option, value in flags.items():
        flag = OPTIONS[option].flag or option
        if isinstance(value, Mapping):
            for name, x in value.items():
                plain = isinstance(x, str) and re.fullmatch(r"[a-z][\w.:]*", x)
                words += [f"--{flag}", f"{name}={x if plain else repr(x)}"]
        elif isinstance(value, (list, tuple)):
            words += [f"--{flag}={x}" for x in value]
        elif value is not None and (
            value != OPTIONS[option].default or option in ("agent", "bsuite_id")
        ):
            words.append(f"--{flag}={value}")
    return shlex.join(words)
