"""One agent on one bsuite id: checked before any training, and described for the record."""

import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax

from ..agents._hyperparameters import COUNT, Hyperparameters, explain_unknown
from ..environments._suite import Task
from . import _backends, _factories, _log

_BACKENDS = {"compiled": _backends.compiled, "dm_env": _backends.dm_env}
_PACKAGES = ("bsuite-zoo", "bsuite", "jax", "jaxlib", "dm-haiku", "optax", "rlax", "numpy")


@dataclasses.dataclass(frozen=True)
class Run:
    bsuite_id: str
    backend: str
    num_episodes: int
    description: dict[str, Any]  # All that it takes to repeat the run.
    rows: Iterator[list[_log.Row]]  # Iterating trains the agent.

    @classmethod
    def prepare(
        cls,
        bsuite_id: str,
        agent_name: str,
        *,
        settings: Mapping[str, Any],
        seed: int = 0,
        backend: str = "auto",
        num_episodes: int | None = None,
        mnist_dir: str | None = None,
        mnist_pixels: str = "int8",
    ) -> Self:
        if backend not in ("auto", *_BACKENDS):
            raise ValueError(explain_unknown("backend", backend, ("auto", *_BACKENDS)))
        task = Task.create(bsuite_id, seed, mnist_dir, mnist_pixels)
        num_episodes = task.num_episodes if num_episodes is None else num_episodes
        COUNT.check("num_episodes", num_episodes)

        environment = task.real()
        specs = environment.observation_spec(), environment.action_spec()
        agent, suited = _factories.build(agent_name, *specs, task.seed_for("agent"), settings)
        backend = suited if backend == "auto" else backend

        algorithm = getattr(agent, "_algorithm", None)
        values = algorithm.values() if isinstance(algorithm, Hyperparameters) else {}
        description = {
            "bsuite_id": bsuite_id,
            "agent": agent_name,
            "hyperparameters": {**settings, **values},
            "seed": seed,
            "backend": backend,
            "num_episodes": num_episodes,
            "mnist": task.mnist and {"pixels": mnist_pixels, "sha256": task.mnist.sha256},
            "device": jax.default_backend(),
            "versions": {
                "python": platform.python_version(),
                **{name: importlib.metadata.version(name) for name in _PACKAGES},
            },
        }
        rows = _BACKENDS[backend](agent, task, num_episodes)
        return cls(bsuite_id, backend, num_episodes, description, rows)
