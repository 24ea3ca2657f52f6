"""Finds the bug in an agent, from the actions that it learns to take on small probes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from rich.console import Console

from ..analysis import logs
from ..checks.kinds import SEED
from ..environments import probes
from ..formats import paths
from ..formats.log_rows import PROBE_COLUMNS
from ..user_code import generators
from .checkup import causes, verdicts
from .checkup.trials import Outcome, Subject
from .checkup.verdicts import FAILED, MISSING, Verdict
from .sweeps import factory, plan
from .sweeps.options import Request

__all__ = ["Checkup", "of_logs", "run"]

_LEAST_CHOICES = 30  # In each case, in the second half of a log.


@dataclasses.dataclass(frozen=True, repr=False)
class Checkup:
    """Is true if the agent has passed. It prints as the command's table."""

    passed: bool
    likely_cause: str | None
    causes: list[str]  # The short names of what that says.
    probes: list[dict[str, Any]]  # Each one's name, status, message, and its runs' steps.

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([*map(_line, self.probes), self.conclusion])

    @property
    def conclusion(self) -> str:
        if self.likely_cause:
            return f"Likely cause: {self.likely_cause}"
        return "It passed all probes." if self.passed else "It needs a log of each probe to pass."


def run(
    agent: factory.Agent,
    hyperparameters: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    actions: str | None = None,
    progress: bool = False,
) -> Checkup:
    """Trains new agents on each probe. `agent` is whatever `sweep.run` takes, but only one.

    `actions` is "discrete" or "continuous"; by default, the first that the agent can be built for.
    `progress` shows on standard error what it is doing.
    """
    if len(named := factory.listed(agent)) != 1:
        raise ValueError(f"Check one agent at a time, not {len(named)}.")
    found = factory.of(named[0])
    (variant,) = plan.variants(found, Request(hyperparameters=hyperparameters), None)
    found = found.with_network(variant.given.get("network"))
    actions = actions and probes.ACTIONS.check("actions", actions)
    subject, seed = Subject(found, found.complete(variant.given), actions), SEED.check("seed", seed)
    with generators.restored(), found.code.importable(), _showing(subject, progress) as tell:
        return _checkup(verdicts.of_agent(subject, seed, tell))


def of_logs(folders: logs.Source) -> Checkup:
    """Judges one agent by its logs of the probes, such as `environments.to_gymnasium` writes.

    A probe is passed if most of its runs choose rightly in the second half of their steps.
    """
    loaded = logs.load(folders)
    if len(agents := loaded.agents()) > 1:
        raise ValueError(f"These logs are of {len(agents)} agents. Name one, such as {agents[0]}.")
    runs: dict[str, list[Outcome]] = {name: [] for name in probes.PROBES}
    by_stem = {paths.file_stem(name): name for name in runs}  # A log may have lost its record.
    for one in loaded.rows():
        if name := by_stem.get("-".join(one.path.stem.lower().split("-")[:2])):
            runs[name].append(_second_half(one, probes.table_of(name)))
    if not any(runs.values()):
        raise ValueError(
            f"{agents[0]} has no log of a probe. Train it on environments.to_gymnasium(name, "
            "save_path) for each name in environments.PROBES."
        )
    return _checkup(
        Verdict.of(name.removeprefix(paths.PROBE), own, 2 * sum(x.passed for x in own) > len(own))
        for name, own in runs.items()
    )


def _second_half(run: Any, table: probes.Table) -> Outcome:
    if run.status == "failed":
        return Outcome(run.steps, error=run.record["error"])
    if lacking := [name for name in PROBE_COLUMNS if name not in run.log]:
        raise ValueError(f"{run.path} lacks the column {lacking[0]}, which a probe's log has.")
    log = run.log
    middle = max(np.searchsorted(log["steps"], run.steps / 2, side="right") - 1, 0)
    earlier, later = ({name: column[i] for name, column in log.items()} for i in (middle, -1))
    for name in (f"choices_{case}" for case in probes.CASES[: len(table.cases)]):
        if later[name] - earlier[name] < _LEAST_CHOICES:
            raise ValueError(
                f"{run.path} is too short to judge, with {run.steps:,} steps. Train for several "
                "thousand."
            )
    return Outcome.between(earlier, later, table)


def _checkup(judged: Iterable[Verdict]) -> Checkup:
    listed = list(judged)
    passed, found = not any(x.status in (FAILED, MISSING) for x in listed), causes.of(listed)
    return Checkup(passed, causes.in_words(found), found, [*map(_as_dict, listed)])


def _as_dict(verdict: Verdict) -> dict[str, Any]:
    return {
        "name": verdict.name,
        "passed": verdict.status not in (FAILED, MISSING),
        "status": verdict.status,
        "message": verdict.message,
        "steps": [run.steps for run in verdict.runs],
        "right": [run.shares for run in verdict.runs],
    }


def _line(probe: Mapping[str, Any]) -> str:
    status = {FAILED: "FAILED", verdicts.INFORMATION: "note"}.get(probe["status"], probe["status"])
    return f"  {probe['name']:13}{status:9}{probe['message']}".rstrip()


@contextlib.contextmanager
def _showing(subject: Subject, progress: bool) -> Iterator[Callable[[str, int], None]]:
    """Gives a function that shows the probe in hand: on a terminal in place, and else once."""
    console, shown = Console(stderr=True, quiet=not progress, highlight=False), set()
    with console.status("Building the agent") as status:

        def tell(name: str, steps: int) -> None:
            listed = verdicts.names(subject)
            place = f"Probe {listed.index(name) + 1} of {len(listed)}: {name}"
            status.update(f"{place}, to {steps:,} steps")
            if not (console.is_terminal or name in shown):
                console.print(place)
            shown.add(name)

        yield tell
