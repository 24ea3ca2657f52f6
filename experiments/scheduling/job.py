"""One agent, seed and bsuite id: what is asked for, and what comes back."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...agents.runtime.sizing import Needs
from ...environments import catalogue, global_generators
from ...environments.limits import MAX_EPISODE_STEPS
from ...environments.tasks import Task
from ...formats import paths, records, revisions
from ...formats.log_rows import Budget, Row
from ...formats.saved_agents import Encoded, Index
from .factories import Factory, Settings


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
    budget: Budget
    stop_when_solved: bool = False
    diagnostics: bool = False
    record_episodes: int = 0  # How many of the last.
    max_episode_steps: int | None = None
    keep: str = "policy"  # Of the trained agent. Or "all", or "none".
    evaluate_every: int = 0  # In the unit of the budget.
    tensorboard: bool = False
    folder: Path | None = None
    position: int | None = None  # Of its agent in a study, whose labels are stored with the runs.
    needs: Needs | None = None  # Of an agent that must be built to be sized.
    kept: Index | None = None  # Describes an agent that its factory built for an earlier run.
    inherited: tuple[str, ...] = ()  # In words, what earlier runs have set in place of a default.

    def __str__(self) -> str:
        return f"{self.label} on {self.task.bsuite_id}, seed {self.task.seed}"

    @property
    def fits_a_batch(self) -> bool:
        """Diagnostics and recording would hold up all lanes at each log point or step of any."""
        return self.batchable and not (self.diagnostics or self.record_episodes)

    @contextlib.contextmanager
    def with_users_code(self) -> Iterator[None]:
        """Makes the user's modules importable. A run seeds the global generators, for a while."""
        with (
            global_generators.restored(),
            self.factory.snapshot.importable(),
            self.task.importable(),
        ):
            yield

    def record(self, **more: Any) -> records.Record:
        """Returns all that it takes to repeat the run."""
        mnist, digest = self.task.mnist, self.factory.digest
        in_steps = self.budget.unit == "steps"
        content = {
            "bsuite_id": self.task.bsuite_id,
            "agent": self.factory.name,
            **({"code": digest} if digest else {}),
            "hyperparameters": dict(self.settings),
            "seed": self.task.seed,
            "backend": self.backend,
            "num_episodes": None if in_steps else self.budget.episodes,
            **({"num_steps": self.budget.steps} if in_steps else {}),
            "mnist": mnist and {"pixels": mnist.pixels, "sha256": mnist.sha256},
        }
        if self.max_episode_steps:
            content["max_episode_steps"] = self.max_episode_steps
        if self.task.code:
            content["environment_code"] = self.task.code
        return records.make(content | self.task.description() | more)

    def extends(self, stored: records.Record) -> bool:
        """Says whether this job is longer than the stored run of its id."""
        earlier = records.budget(stored)
        return earlier.unit == self.budget.unit and earlier.length < self.budget.length

    def can_compare_code(self, stored: records.Record) -> bool:
        if "code" in stored and self.factory.module is None and revisions.predates_digest(stored):
            return stored["code"] == self.factory.digest
        return "code" in stored

    def differences(self, stored: records.Record) -> list[str]:
        """Names what keeps a stored run and this job from being parts of one sweep."""
        wanted, keys = self.record(), ["agent", "seed", "perturbation"]
        if paths.file_stem(str(stored["bsuite_id"])) == paths.file_stem(wanted["bsuite_id"]):
            keys += ["bsuite_id", "max_episode_steps"]
            keys += [] if self.extends(stored) else ["num_episodes", "num_steps"]
        if "adaptations" not in stored and self.max_episode_steps == MAX_EPISODE_STEPS:
            stored = {"max_episode_steps": MAX_EPISODE_STEPS} | stored  # It was cut off there.
        # Ids are scored together, but other environments each on its own.
        if "bsuite_id" in keys or (self.task.is_id and stored["bsuite_id"] in catalogue.ALL):
            keys.append("backend")
        found = records.differences(*({k: x[k] for k in keys if k in x} for x in (stored, wanted)))
        if stored["agent"] == wanted["agent"]:
            if self.can_compare_code(stored) and stored["code"] != wanted.get("code"):
                found.append(f"the code of {wanted['agent']} has changed since")
            theirs = revisions.completed(stored["agent"], stored["hyperparameters"], self.settings)
            # One that a record lacks could not be set then, so the run had its default.
            unset = {k: x for k, x in self.factory.defaults.items() if k in self.settings}
            found += records.differences(unset | theirs, wanted["hyperparameters"])
        edited = stored.get("environment_code", self.task.code) != self.task.code
        if "bsuite_id" in keys and edited and self.extends(stored):
            found.append("the environment's code has changed since")
        if stored["mnist"] and wanted["mnist"]:
            found += records.differences(_of_mnist(stored["mnist"]), _of_mnist(wanted["mnist"]))
        if "bsuite_id" in keys and records.is_decided(stored) and not self.stop_when_solved:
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
    evaluations: list[Row] = dataclasses.field(default_factory=list)
    points: list[Row] = dataclasses.field(default_factory=list)  # New ones, for TensorBoard.
    resumed_at: int = 0  # The episode with which this leg began.
    agent: Encoded | None = None
    checkpoint: bytes | None = None  # Of a finished run, it leaves the agent's arrays to `agent`.
    episodes: bytes | None = None
    warnings: list[str] = dataclasses.field(default_factory=list)
    seconds: float = 0.0
    cpu_seconds: float = 0.0
