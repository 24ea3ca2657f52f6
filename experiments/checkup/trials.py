"""One seed of an agent on one probe, which can be trained on for longer."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import dm_env
import numpy as np

from ...agents import AlgorithmAgent
from ...agents.runtime.agent import is_pure
from ...environments import probes
from ...environments.tasks import Task
from ...formats import paths
from ...formats.log_rows import Budget, Row
from ..backends import values
from ..backends.compiled_backend import Compiled
from ..backends.dm_env_backend import DmEnv
from ..sweeps.factory import Factory, Settings

FIRST_STEPS = 1000
_TOLERANCE = 0.1  # Of a value, and relative if that is beyond ±1.
_LOOKS = 10
_SMALL_DISCOUNT = 0.5  # With the usual 0.99, a wrong one would hardly show in the values.


class Outcome(NamedTuple):
    """How a run did in the second half of its steps."""

    steps: int
    shares: tuple[float, ...] = ()  # Of right choices, in each case.
    values: tuple[tuple[float, float], ...] = ()  # Those that it showed, each with the true one.
    knows_better: bool = False  # It has failed, yet chooses rightly when it does not explore.
    runaway: str | None = None
    error: str | None = None
    enough: float = 1.0  # The share that passes.

    @classmethod
    def between(cls, earlier: Mapping[str, Any], later: Row, table: probes.Table) -> Self:
        def added(name: str) -> float:
            return later[name] - earlier.get(name, 0)

        cases = probes.CASES[: len(table.cases)]
        shares = (added(f"right_{x}") / max(added(f"choices_{x}"), 1) for x in cases)
        return cls(int(later["steps"]), tuple(map(float, shares)), enough=table.enough)

    @property
    def passed(self) -> bool:
        is_right = all(share >= self.enough for share in self.shares)
        is_true = all(is_close(*pair) for pair in self.values)
        return is_right and is_true and not (self.runaway or self.error)

    @property
    def has_diverged(self) -> bool:
        return bool(self.runaway) or str(self.error).startswith(FloatingPointError.__name__)


def is_close(shown: float, true: float) -> bool:
    return abs(shown - true) <= _TOLERANCE * max(abs(true), 1)


@dataclasses.dataclass(frozen=True)
class Subject:
    """An agent with its settings, and the form of the probes that it takes."""

    factory: Factory
    settings: Settings
    actions: str | None = None

    @functools.cached_property
    def form(self) -> dict[str, Any]:
        """The first for which it can be built. If there is none, each probe will give the error."""
        kinds = [self.actions] if self.actions else ["discrete", "continuous"]
        forms: list[Any] = [{"actions": x, "grid": grid} for grid in (False, True) for x in kinds]
        for form in forms:
            with contextlib.suppress(Exception):
                self.factory.build(self.settings, *Task.of_probe("reward", **form).specs(), 0)
                return form
        return forms[0]

    @property
    def discount_name(self) -> str | None:
        """The setting that is its discount, if it has one by the usual names."""
        algorithm = self.factory.algorithm
        names = algorithm.settable() if algorithm else self.factory.parameters
        return next((x for x in ("discount", "gamma") if x in names), None)


class Trial:
    def __init__(self, subject: Subject, name: str, seed: int) -> None:
        self._subject, self._table, self._steps = subject, probes.TABLES[name], 0
        self._task = Task.of_probe(paths.PROBE + name, seed, swapped=bool(seed % 2), **subject.form)
        self._probe = probes.load(name, **self._task.chosen)
        self._discount = subject.discount_name if name == "discount" else None

    @functools.cached_property
    def _built(self) -> tuple[Any, Any]:
        """The agent, and the environment if that is stepped from Python."""
        factory, settings, task = self._subject.factory, dict(self._subject.settings), self._task
        settings |= {self._discount: _SMALL_DISCOUNT} if self._discount else {}
        agent, _ = factory.build(settings, *task.specs(), task.seed_for("agent"))
        if is_pure(agent):
            return agent, None
        if isinstance(agent, AlgorithmAgent):  # A planner finds its simulator in this one.
            return agent, task.real()
        return agent, probes.InNumpy(self._probe, task.seed_for("environment"))

    def after(self, steps: int) -> Outcome:
        """Trains on until so many steps in all. Whatever the agent raises becomes the `error`."""
        try:
            self._train(steps // 2)
            if not self._table.cases:
                return self._with_mean_values(steps)
            outcome = self._train(steps)
            return outcome._replace(knows_better=not outcome.passed and self._is_right_greedily())
        except (Exception, SystemExit) as error:
            place = self._subject.factory.code.place_of(error)
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            return Outcome(steps, error=f"{cause} ({place})" if place else cause)

    def _train(self, steps: int) -> Outcome:
        if steps <= self._steps:
            return Outcome(steps)
        (agent, real), budget, self._steps = self._built, Budget(steps=steps - self._steps), steps
        backend: Any = DmEnv(agent, real, budget) if real else Compiled(agent, self._task, budget)
        before = real.bsuite_info() if real else {}
        *_, last = (rows[-1] for rows in backend if rows)
        found = values.runaway(agent, backend)
        outcome = Outcome.between(before, last, self._table)
        return outcome._replace(steps=steps, runaway=found and str(found))

    def _is_right_greedily(self) -> bool:
        """Asks only where each episode is one choice, whose better action pays 1."""
        agent = self._built[0]
        if self._table is not probes.TABLES["observation"] or not is_pure(agent):
            return False
        return bool(agent.evaluate(self._task.real(), 20).all())

    def _with_mean_values(self, steps: int) -> Outcome:
        """A mean of several looks leaves out most of SGD's noise."""
        looks = []
        for until in np.linspace(steps // 2, steps, _LOOKS + 1, dtype=int)[1:].tolist():
            outcome = self._train(until)
            looks.append(self._values())
        return outcome._replace(values=tuple(map(tuple, np.mean(looks, axis=0).tolist())))

    def _values(self) -> list[tuple[float, float]]:
        """Without a known discount, only the values of last steps are known."""
        pairs, table = [], self._table
        for state in table.valued:
            if self._discount or table.value(state, 0) == table.value(state, 1):
                timestep = dm_env.restart(self._probe.observations[probes.STATES.index(state)])
                for shown in values.shown(self._built[0], timestep).values():
                    pairs.append((float(shown.max()), table.value(state, _SMALL_DISCOUNT)))
        return pairs
