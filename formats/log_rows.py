"""bsuite's log format: its rows, the episodes that get one, and its CSV files."""

import csv
import dataclasses
import io
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..checks.kinds import COUNT, Kind

Row = dict[str, Any]

COLUMNS = ("steps", "episode", "total_return", "episode_len", "episode_return")
_COUNTS = {"episode", "episode_len", "total_bad_episodes", "total_perfect"}
PROBE_COLUMNS = "choices_1", "right_1", "choices_2", "right_2"  # For each of its two cases.
BEST_EPISODE = "best_episode"  # This column holds the largest sum of one episode, and no total.
START: Row = {"steps": 0, "episode": 0, "total_return": 0.0}
UNLIMITED = 2**31 - 1
STEPS = Kind("a whole number from 1 to 2e9", COUNT.convert, lambda n: 1 <= n <= 2 * 10**9)
_BSUITES_SCHEDULE = {n * 10**k for n in (*range(1, 10), 12, 14, 17, 25) for k in range(10)}
_CLOSE_SCHEDULE = {n * 10**k for n in range(1, 100) for k in range(9)}


@dataclasses.dataclass
class Totals:
    """Makes the row for each episode of a run."""

    steps: int = 0
    episode: int = 0
    total_return: float = 0.0

    @classmethod
    def after(cls, row: Row) -> Self:
        return cls(row["steps"], row["episode"], row["total_return"])

    def add(self, length: int, episode_return: float, info: Mapping[str, Any]) -> Row:
        self.steps += length
        self.episode += 1
        self.total_return += episode_return
        return {
            "steps": self.steps,
            "episode": self.episode,
            "total_return": self.total_return,
            "episode_len": length,
            "episode_return": episode_return,
            **info,
        }


def combined(infos: Iterable[Mapping[str, Any]]) -> Row:
    """Returns the running columns of several environments, as if they had been one."""
    columns: Row = {}
    for info in infos:
        for name, value in info.items():
            combine = max if name == BEST_EPISODE else operator.add
            columns[name] = combine(columns[name], value) if name in columns else value
    return columns


class Budget(NamedTuple):
    """A run ends with the episode in which it reaches either of these."""

    episodes: int = UNLIMITED
    steps: int = UNLIMITED

    @classmethod
    def of(cls, num_episodes: int | None, num_steps: int | None, default: int = UNLIMITED) -> Self:
        if num_steps is not None and num_episodes is not None:
            raise ValueError("num_steps stands in for num_episodes. Drop one of the two.")
        if num_steps is not None:
            return cls(steps=STEPS.check("num_steps", num_steps))
        return cls(default if num_episodes is None else COUNT.check("num_episodes", num_episodes))

    @property
    def unit(self) -> str:
        """The column of a log that it counts."""
        return "episode" if self.steps == UNLIMITED else "steps"

    @property
    def length(self) -> int:
        return self.episodes if self.steps == UNLIMITED else self.steps

    def per_env(self, num_envs: int) -> Self:
        """Returns what each of several environments gets of any steps."""
        return self if self.unit == "episode" else self._replace(steps=-(-self.steps // num_envs))

    def is_spent(self, row: Row) -> bool:
        return row["episode"] >= self.episodes or row["steps"] >= self.steps

    def share_spent(self, row: Row) -> float:
        return min(row.get(self.unit, 0) / self.length, 1)

    def is_logged(self, row: Row) -> bool:
        return row["episode"] in self._schedule or self.is_spent(row)

    def next_logged(self, episode: int) -> int:
        """Returns the first episode after this one that is sure to be logged."""
        return min(later for later in (*self._schedule, self.episodes) if later > episode)

    @property
    def _schedule(self) -> set[int]:
        """Steps run out at any episode, and a final return needs a row shortly before that."""
        return _BSUITES_SCHEDULE if self.steps == UNLIMITED else _CLOSE_SCHEDULE


def mean_return(earlier: Row, later: Row) -> float:
    """Returns that of the episodes between two rows."""
    episodes = later["episode"] - earlier["episode"]
    return (later["total_return"] - earlier["total_return"]) / episodes


def typed(row: Row) -> Row:
    """Gives a column one type. bsuite's totals start as the integer 0 and later turn to floats.

    Whatever else an environment's `bsuite_info` holds beside numbers is left out.
    """
    return {
        name: int(x) if name in _COUNTS or name.startswith("steps") else float(x)
        for name, x in row.items()
        if hasattr(x, "__float__") and getattr(x, "ndim", 0) == 0
    }


def to_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(map(typed, rows))
    return text.getvalue()


def describe(row: Row) -> str:
    return " | ".join(f"{name} = {_brief(value)}" for name, value in row.items())


def _brief(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return f"{value:.7g}"
    return str(value)
