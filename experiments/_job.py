"""One agent, seed and bsuite id: what is asked for, and what comes back."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..agents._registry import AGENTS
from ..environments._suite import Task
from ._log import Row


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """Holds all that a run needs, MNIST included, so that any machine can do it."""

    task: Task
    agent: str
    settings: Mapping[str, Any]  # For an agent of the zoo, all of its hyperparameters.
    backend: str  # "auto" only for a user's agent that has not been built yet.
    num_episodes: int
    stop_when_solved: bool = False
    diagnostics: bool = False
    record_episodes: int = 0  # How many of the last.
    factory: Callable[..., Any] | None = None  # A user's agent, if given as a function.
    label: str = ""  # The agent with its place in the grid.
    folder: Path | None = None

    def __str__(self) -> str:
        return f"{self.label or self.agent} on {self.task.bsuite_id}, seed {self.task.seed}"

    @property
    def is_compiled_zoo_agent(self) -> bool:
        """Only these are known to take compact observations, and to stack into a batch."""
        return self.agent in AGENTS and self.backend == "compiled"

    def description(self) -> dict[str, Any]:
        """Returns all that it takes to repeat the run."""
        mnist = self.task.mnist
        return {
            "bsuite_id": self.task.bsuite_id,
            "agent": self.agent,
            "hyperparameters": dict(self.settings),
            "seed": self.task.seed,
            "backend": self.backend,
            "num_episodes": self.num_episodes,
            "mnist": mnist and {"pixels": mnist.pixels, "sha256": mnist.sha256},
        }


@dataclasses.dataclass
class Report:
    """How far a job has come."""

    status: str  # running, finished, interrupted or failed
    error: str | None = None
    rows: list[Row] = dataclasses.field(default_factory=list)  # The whole log so far.
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)  # Further keys of the record.
    diagnostics: list[Row] = dataclasses.field(default_factory=list)
    checkpoint: bytes | None = None
    episodes: bytes | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    cpu_seconds: float = 0.0
