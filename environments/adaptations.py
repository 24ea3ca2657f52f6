"""What the adapters do to only some environments. A run's record lists those that it had.

A record without that list is of release 0.4.0, which did none of them. Such a run goes on, and its
agent is played, without them: its weights and its log are of the environment as it was then.
"""

from collections.abc import Collection
from typing import Any

FRAMES = "stacked frames as channels"
OWN_RETURN = "returns from RecordEpisodeStatistics"
TIME_LIMIT = "max_episode_steps as Gymnasium's time limit"
WRAPPERS = "gymnax's wrappers"
SPACES = "gymnax's observation space"


def of(environment: Any) -> tuple[str, ...]:
    return getattr(environment, "zoo_adaptations", ())


def drop(environment: Any, names: Collection[str]) -> None:
    """Takes an environment that has just been made."""
    if dropped := set(names) & set(of(environment)):
        environment.zoo_drop(dropped)
