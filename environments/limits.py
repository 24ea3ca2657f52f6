"""How long an episode may go on, and what happens to one that does not end by then."""

import numbers
import warnings
from typing import Any, Literal, NamedTuple, Self

from ..checks.kinds import COUNT
from ..formats.log_rows import UNLIMITED, Budget

MAX_EPISODE_STEPS = 100_000


class Limit(NamedTuple):
    """Only a limit that the user or the environment has set cuts episodes off, one after another.

    Without one, an episode that seems endless is an error, unless it has outlasted a budget in
    steps. The run then stops within it.
    """

    steps: int
    source: Literal["user", "environment", "budget"] | None  # Without one, reaching it is an error.

    @classmethod
    def of(cls, environment: Any, max_episode_steps: int | None, budget: Budget | None) -> Self:
        own = declared_by(environment) or 0
        if max_episode_steps is not None:
            steps = COUNT.check("max_episode_steps", max_episode_steps)
            return cls(steps, "environment" if steps == own else "user")
        if own >= MAX_EPISODE_STEPS:
            return cls(own, "environment")
        if budget and budget.unit == "steps":
            return cls(budget.steps + MAX_EPISODE_STEPS, "budget")
        return cls(MAX_EPISODE_STEPS, None)

    @property
    def ends_the_run(self) -> bool:
        return self.source == "budget"

    def announce(self) -> None:
        """Says that an episode was cut off here."""
        message = f"An episode had not ended after {self.steps:,} steps"
        if self.source == "user":
            warnings.warn(
                f"{message}, and was cut off there. max_episode_steps sets that limit.",
                stacklevel=1,
            )
        elif self.ends_the_run:
            warnings.warn(
                f"{message}, which is {MAX_EPISODE_STEPS:,} more than num_steps. The run stops "
                "within it, and the log's last row has its return so far. To cut an endless "
                "environment into episodes, or to wait longer, set max_episode_steps.",
                stacklevel=1,
            )


ENDLESS = (
    "episode has not ended. If it is this long, set max_episode_steps (--max_episode_steps) above "
    "its length. If it never ends, set that to where it should be cut off."
)


def declared_by(environment: Any) -> int | None:
    own = getattr(environment, "max_episode_steps", None)
    return min(int(own), UNLIMITED) if isinstance(own, numbers.Integral) else None
