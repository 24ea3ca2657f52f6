"""One agent, seed and bsuite id: what is asked for, and what comes back."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...agents.runtime.sizing import Needs
from ...environments import global_generators
from ...environments.tasks import Task
from ...formats import paths, records
from ...formats.log_rows import Row
from .factories import Factory, Settings
from .gym_tasks import GymTask


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """Holds all that a run needs, MNIST and a user's code included, so any machine can do it."""

    task: Task
    factory: Factory
    settings: Settings  # If the agent declares its hyperparameters, all of them.
    label: str  # The agent with its place in the grid.
    backend: str  # "auto" only for a user's agent that has not been built yet.
    compact: bool  # Whether a compiled run takes compact observations.
    batchable: bool  # Whether compiled runs of one shape can be stacked.
    num_episodes: int
    stop_when_solved: bool = False
    diagnostics: bool = False
    record_episodes: int = 0  # How many of the last.
    max_episode_steps: int | None = None
    folder: Path | None = None
    needs: Needs | None = None  # Of an agent that must be built to be sized.

    def __str__(self) -> str:
        return f"{self.label} on {self.task.bsuite_id}, seed {self.task.seed}"

    @property
    def environment_code(self) -> str | None:
        """A digest of the environment's code, if it is the user's."""
        return self.task.recipe.digest if isinstance(self.task, GymTask) else None

    @contextlib.contextmanager
    def with_users_code(self) -> Iterator[None]:
        """Makes the user's modules importable. A run seeds the global generators, for a while."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(global_generators.restored())
            stack.enter_context(self.factory.snapshot.importable())
            if isinstance(self.task, GymTask):
                stack.enter_context(self.task.recipe.snapshot.importable())
            yield

    def record(self, **more: Any) -> records.Record:
        """Returns all that it takes to repeat the run."""
        mnist, digest = self.task.mnist, self.factory.digest
        content = {
            "bsuite_id": self.task.bsuite_id,
            "agent": self.factory.name,
            **({"code": digest} if digest else {}),
            "hyperparameters": dict(self.settings),
            "seed": self.task.seed,
            "backend": self.backend,
            "num_episodes": self.num_episodes,
            "mnist": mnist and {"pixels": mnist.pixels, "sha256": mnist.sha256},
        }
        if self.max_episode_steps:
            content["max_episode_steps"] = self.max_episode_steps
        if self.environment_code:
            content["environment_code"] = self.environment_code
        return records.make(content | more)

    def differences(self, stored: records.Record) -> list[str]:
        """Names what keeps a stored run and this job from being parts of one sweep."""
        wanted, keys = self.record(), ["agent", "seed", "backend"]
        if paths.file_stem(str(stored["bsuite_id"])) == paths.file_stem(wanted["bsuite_id"]):
            keys += ["bsuite_id", "num_episodes", "max_episode_steps"]
        found = records.differences(*({k: x[k] for k in keys if k in x} for x in (stored, wanted)))
        if stored["agent"] == wanted["agent"]:
            if "code" in stored and stored["code"] != wanted.get("code"):
                found.append(f"the code of {wanted['agent']} has changed since")
            found += records.differences(stored["hyperparameters"], wanted["hyperparameters"])
        if stored["mnist"] and wanted["mnist"]:
            found += records.differences(_of_mnist(stored["mnist"]), _of_mnist(wanted["mnist"]))
        if "num_episodes" in keys and stored.get("stopped_early") and not self.stop_when_solved:
            found.append("stop_when_solved is True there and False here")
        return found


def _of_mnist(mnist: dict[str, Any]) -> dict[str, str]:
    checksums = {f"the checksum of {name}": x[:8] for name, x in mnist["sha256"].items()}
    return {"mnist_pixels": mnist["pixels"], **checksums}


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
