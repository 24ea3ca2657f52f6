"""bsuite's log format: its rows, the episodes that get one, and its CSV files."""

import csv
import dataclasses
import io
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

Row = dict[str, Any]

COLUMNS = ("steps", "episode", "total_return", "episode_len", "episode_return")
_COUNTS = {"episode", "episode_len", "total_bad_episodes", "total_perfect"}
_SCHEDULE = {digits * 10**k for digits in (*range(1, 10), 12, 14, 17, 25) for k in range(10)}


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


def is_logged(episode: int, num_episodes: int) -> bool:
    """True at 10^k × {1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, ..., 9}, and for the last episode."""
    return episode in _SCHEDULE or episode == num_episodes


def next_logged(episode: int, num_episodes: int) -> int:
    """Returns the first logged episode after this one."""
    return min(later for later in (*_SCHEDULE, num_episodes) if later > episode)


def typed(row: Row) -> Row:
    """Gives a column one type. bsuite's totals start as the integer 0 and later turn to floats."""
    return {
        name: int(x) if name in _COUNTS or name.startswith("steps") else float(x)
        for name, x in row.items()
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
