"""Probes: tables of a few states and two actions, in which one kind of bug flips the best action.

Each holds for any discount from 0.8 to 1. Episodes also start in the later states, so that an agent
learns those whatever it does at first.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..checks import kinds
from ..checks.names import explain_unknown
from ..formats import paths
from ..formats.log_rows import PROBE_COLUMNS
from . import base
from .base import Complete, static

STATES = "ABCDEFGHZ"  # Z is what a terminal step shows, unless the table names another.
ACTIONS = kinds.choice("discrete", "continuous")
CASES = 1, 2


class Move(NamedTuple):
    reward: float
    to: str
    terminates: bool = False
    truncates: bool = False
    risk: float = 0.0  # The chance that it pays -1 instead.


def end(reward: float, showing: str = "Z") -> Move:
    return Move(reward, showing, terminates=True)


def cut(reward: float, to: str) -> Move:
    return Move(reward, to, truncates=True)


class Table(NamedTuple):
    demand: str  # What the agent must do.
    mistake: str  # What it has done if it fails.
    starts: str  # Each is as likely as the others.
    moves: Mapping[str, Move | list[Move]]  # The better and the worse, or one for both actions.
    cases: tuple[str, ...] = ("A",)  # The states in which the choice counts, in up to two groups.
    mirrored: str = ""  # The states in which the other action is the better.
    alike: Mapping[str, str] = {}  # States that look like others.
    bounds: tuple[float, float] = (-1, 1)  # Of a continuous action, whose upper half is action 1.
    brightness: float = 1.0  # Of the one feature that shows the state.
    enough: float = 2 / 3  # The share of right choices that passes. The rest may be exploration.
    valued: str = ""  # In a table without cases, the states whose values count.

    def value(self, state: str, discount: float) -> float:
        """Returns that of a state after which no choice matters."""
        move: Any = self.moves[state]
        return move.reward + (0 if move.terminates else discount * self.value(move.to, discount))


TABLES = {
    "reward": Table(
        "prefer the action that pays",
        "took the action worth 0 over the one worth 1",
        "A",
        {"A": [end(1), end(0)]},
    ),
    "early_reward": Table(
        "do so too if the episode goes on",
        "took the action worth 0 over the one worth 1, a step before the end",
        "A",
        {"A": [Move(1, "B"), Move(0, "B")], "B": end(0)},
    ),
    "observation": Table(
        "choose by what it sees",
        "did not tell two states apart whose best actions differ",
        "AB",
        {state: [end(1), end(0)] for state in "AB"},
        cases=("A", "B"),
        mirrored="B",
    ),
    "faint": Table(
        "do so too if what it sees is a fraction",
        "did not tell two states apart whose features are 0.75 in place of 1",
        "AB",
        {state: [end(1), end(0)] for state in "AB"},
        cases=("A", "B"),
        mirrored="B",
        brightness=0.75,
    ),
    "bounds": Table(
        "choose between the halves of a range from 1 to 5, if its actions are continuous",
        "did not find the better half of the actions from 1 to 5",
        "AB",
        {state: [end(1), end(0)] for state in "AB"},
        cases=("A", "B"),
        mirrored="B",
        bounds=(1, 5),
    ),
    "delay": Table(
        "accept a cost that leads to more",
        "took 0.2 now over a cost of 0.2 that leads to 1",
        "ABC",
        {"A": [Move(-0.2, "B"), Move(0.2, "C")], "B": end(1), "C": end(0)},
    ),
    "long_delay": Table(
        "wait four steps for more",
        "took 0.1 now over 1 four steps later",
        "AABCDE",
        {
            "A": [Move(0, "B"), end(0.1)],
            "B": Move(0, "C"),
            "C": Move(0, "D"),
            "D": Move(0, "E"),
            "E": end(1),
        },
    ),
    "exploration": Table(
        "try the other action although the first pays",
        "kept to the action worth 0.5 over the one worth 1",
        "ABCD",
        {state: [end(1), end(0.5)] for state in "ABCD"},
        cases=("AC", "BD"),
        mirrored="BD",
    ),
    "commitment": Table(
        "take a far better action four times in five",
        "took the action worth 0 over the one worth 5 more than one time in five",
        "A",
        {"A": [end(5), end(0)]},
        enough=0.8,
    ),
    "cost": Table(
        "prefer the smaller loss",
        "took the action worth -1 over the one worth -0.3",
        "AB",
        {state: [end(-0.3), end(-1)] for state in "AB"},
        cases=("A", "B"),
        mirrored="B",
    ),
    "amount": Table(
        "add up fractions, and rewards above 1",
        "took 1 over twice 0.9, or twice 1 over 3",
        "ABCDEF",
        {
            "A": [Move(0.9, "C"), Move(1, "D")],
            "B": [Move(3, "E"), Move(1, "F")],
            "C": end(0.9),
            "D": end(0),
            "E": end(0),
            "F": end(1),
        },
        cases=("A", "B"),
    ),
    "best_next": Table(
        "value a state by its best action",
        "went for a sure 0.4 over a choice between 1 and -1",
        "ABBC",
        {"A": [Move(0, "B"), Move(0, "C")], "B": [end(1), end(-1)], "C": end(0.4)},
        mirrored="B",
    ),
    "termination": Table(
        "not bootstrap from a terminal observation that looks valuable",
        "took the action worth 0.2 over the one worth 0.6",
        "ABC",
        {"A": [end(0.6, "B"), end(0.2, "C")], "B": end(-0.5), "C": end(1)},
    ),
    "truncation": Table(
        "bootstrap at a time limit",
        "took 0.3 over a time limit in a state worth 1",
        "ABB",
        {"A": [cut(0, "B"), end(0.3)], "B": end(1)},
    ),
    "boundary": Table(
        "not learn across a reset",
        "took 0.1 and a new episode over 0.8 two steps later",
        "ABCDEFFFF",
        {
            "A": [Move(0, "C"), end(0.1)],
            "B": [Move(0, "C"), cut(0.1, "E")],
            "C": Move(0, "D"),
            "D": end(0.8),
            "E": end(0),
            "F": end(1),
        },
        cases=("A", "B"),
    ),
    "gamble": Table(
        "go by the mean, and not by the likeliest outcome",
        "took a gamble worth -0.22 over a sure 0",
        "A",
        {"A": [end(0), end(0.3)._replace(risk=0.4)]},
    ),
    "values": Table(
        "show the true values of last steps, if it shows any",
        "",
        "ABC",
        {"A": end(-2), "B": end(0.5), "C": end(3)},
        cases=(),
        valued="ABC",
    ),
    "discount": Table(
        "show the true values along a chain",
        "",
        "ABC",
        {"A": Move(0, "B"), "B": Move(0, "C"), "C": end(1)},
        cases=(),
        valued="CBA",
    ),
    "surprise": Table(
        "show the true values of two states, of which it cannot foresee which comes",
        "",
        "AAADDDBC",
        {"A": Move(2, "B"), "D": Move(-2, "C"), "B": end(1), "C": end(-1)},
        cases=(),
        valued="BC",
        alike={"D": "A"},
    ),
    "memory": Table(
        "recall the step before; this is only information",
        "does not recall the step before",
        "AB",
        {"A": Move(0, "C"), "B": Move(0, "D"), "C": [end(1), end(0)], "D": [end(1), end(0)]},
        cases=("C", "D"),
        mirrored="D",
        alike={"D": "C"},
    ),
}
PROBES = tuple(paths.PROBE + name for name, table in TABLES.items() if table.cases)


class Probe(Complete):
    """A table as arrays, so that all probes share one compilation."""

    starts: Any  # [states], their cumulative chances.
    moves: Any  # A `Move` of arrays [states, 2], the better one first.
    better: Any  # [states], the action that makes the better move.
    case: Any  # [states], or 0 where the choice does not count.
    observations: Any  # [states, ...]
    bounds: tuple[float, float] | None = static()  # None for discrete actions.

    def observation_spec(self) -> specs.Array:
        return specs.BoundedArray(self.observations.shape[1:], np.float32, 0, 1)

    def action_spec(self) -> specs.Array:
        if self.bounds:
            return specs.BoundedArray((1,), np.float32, *self.bounds)
        return specs.DiscreteArray(2)

    def reset(self, key: jax.Array) -> tuple[jax.Array, dm_env.TimeStep]:
        state = self.first_state(jax.random.uniform(key, dtype=jnp.float32))
        first = jnp.int32(dm_env.StepType.FIRST), jnp.float32(0), jnp.float32(1)
        return state, dm_env.TimeStep(*first, jnp.asarray(self.observations)[state])

    def step(self, state: Any, key: jax.Array, action: Any) -> tuple[jax.Array, dm_env.TimeStep]:
        arrays = jax.tree.map(jnp.asarray, self)  # NumPy's take no traced index.
        move = arrays.move(state, action, jax.random.uniform(key, dtype=jnp.float32))
        step_type, _, discount, _ = base.transition(None, None, move.terminates, move.truncates)
        outcome = jnp.int32(step_type), move.reward, jnp.float32(discount)
        return move.to, dm_env.TimeStep(*outcome, arrays.observations[move.to])

    @property
    def column_names(self) -> tuple[str, ...]:
        return PROBE_COLUMNS

    def log_columns(self, state: Any, key: jax.Array, action: Any) -> dict[str, Any]:
        return jax.tree.map(jnp.asarray, self).counts(state, action)

    # These work in NumPy as in JAX. A draw is uniform, from 0 to 1.

    def first_state(self, draw: Any) -> Any:
        return (draw >= self.starts).sum(dtype=np.int32)

    def move(self, state: Any, action: Any, draw: Any) -> Move:
        worse = 1 - self._is_better(state, action)
        move = Move._make(column[state, worse] for column in self.moves)
        loses = draw < move.risk
        return move._replace(reward=~loses * move.reward - loses)

    def counts(self, state: Any, action: Any) -> dict[str, Any]:
        is_right, cases = self._is_better(state, action), [self.case[state] == x for x in CASES]
        flags = (x for counts in cases for x in (counts, counts & is_right))
        return dict(zip(PROBE_COLUMNS, flags, strict=True))

    def _is_better(self, state: Any, action: Any) -> Any:
        chosen = action[0] > sum(self.bounds) / 2 if self.bounds else action
        return chosen == self.better[state]


class InNumpy(dm_env.Environment):
    """Plays a probe for an agent in Python, whose step may take less than entering JAX does."""

    def __init__(self, probe: Probe, seed: int) -> None:
        self._probe, self._draw = jax.device_get(probe), np.random.default_rng(seed).random
        self._state, self._totals = None, dict.fromkeys(PROBE_COLUMNS, 0)

    def observation_spec(self) -> specs.Array:
        return self._probe.observation_spec()

    def action_spec(self) -> specs.Array:
        return self._probe.action_spec()

    def bsuite_info(self) -> dict[str, int]:
        return dict(self._totals)

    def reset(self) -> dm_env.TimeStep:
        self._state = self._probe.first_state(self._draw())
        return dm_env.restart(self._probe.observations[self._state].copy())

    def step(self, action: Any) -> dm_env.TimeStep:
        for name, counts in self._probe.counts(self._state, action).items():
            self._totals[name] += bool(counts)
        move = self._probe.move(self._state, action, self._draw())
        ends = dm_env.truncation if move.truncates else dm_env.transition
        self._state, ends = move.to, dm_env.termination if move.terminates else ends
        return ends(float(move.reward), self._probe.observations[move.to].copy())


def table_of(name: str) -> Table:
    """Takes such as "probe:termination"."""
    if (short := name.lower().removeprefix(paths.PROBE)) not in TABLES:
        raise ValueError(explain_unknown("probe", short, TABLES))
    return TABLES[short]


def load(name: str, swapped: bool = False, actions: str = "discrete", grid: bool = False) -> Probe:
    """With `swapped`, the two actions change places. With `grid`, observations are 3 × 3."""
    table, swapped = table_of(name), kinds.FLAG.check("swapped", swapped)
    listed = [table.moves.get(state, end(0)) for state in STATES]
    pairs = [x if isinstance(x, list) else [x, x] for x in listed]
    rows = [[move._replace(to=STATES.index(move.to)) for move in pair] for pair in pairs]  # type: ignore[arg-type]
    columns = np.moveaxis(np.array(rows, np.float32), 2, 0)
    dtypes = np.float32, np.int32, bool, bool, np.float32
    moves = Move._make(map(np.ndarray.astype, columns, dtypes))
    cases = {state: case for case, group in enumerate(table.cases, 1) for state in group}
    seen = np.eye(len(STATES))[[STATES.index(table.alike.get(x, x)) for x in STATES]]
    seen = seen.reshape(-1, 3, 3) if kinds.FLAG.check("grid", grid) else seen
    return Probe(
        np.cumsum([*map(table.starts.count, STATES)], dtype=np.float32) / len(table.starts),
        moves,
        np.array([(state in table.mirrored) ^ swapped for state in STATES], np.int32),
        np.array([cases.get(state, 0) for state in STATES], np.int32),
        np.float32(table.brightness * seen),
        bounds=table.bounds if ACTIONS.check("actions", actions) == "continuous" else None,
    )
