"""Steps per second of both backends beside bsuite's own JAX baselines, on one pinned core.

    python benchmarks/speed.py [--bsuite_id=catch/0] [--agents=dqn,boot_dqn,actor_critic]

The three contenders for an agent take turns in short rounds, so that a machine whose speed
drifts slows them alike. The exit status is 1 if a ratio on catch/0 is below its target.
"""

import argparse
import importlib
import os
import platform
import statistics
import time
from collections.abc import Iterator
from typing import Any

# Before JAX is imported, because it sizes its thread pools by the cores it may use.
PINNED = hasattr(os, "sched_setaffinity")
if PINNED:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import haiku as hk  # noqa: E402
import jax  # noqa: E402
import optax  # noqa: E402
from bsuite.baselines import experiment as their_experiment  # noqa: E402
from bsuite.baselines.jax import boot_dqn as their_boot_dqn  # noqa: E402

from bsuite_zoo.environments._suite import Task  # noqa: E402
from bsuite_zoo.experiments import _plan  # noqa: E402
from bsuite_zoo.experiments._run import Run  # noqa: E402

# The least speed-up over the baseline on catch/0: (dm_env, compiled).
TARGETS = {"dqn": (3, 10), "boot_dqn": (3, 4), "actor_critic": (3, 80)}
WARM_UP_STEPS = 300  # Past compilation, and past the steps that only fill the replay.


def baseline(name: str, obs_spec: Any, action_spec: Any) -> Any:
    """Returns bsuite's agent with our hyperparameters, which differ from its own for boot_dqn."""
    if name != "boot_dqn":
        module = importlib.import_module(f"bsuite.baselines.jax.{name}")
        return module.default_agent(obs_spec, action_spec)

    def network(observations: jax.Array) -> jax.Array:
        flat, sizes = hk.Flatten()(observations), [50, 50, action_spec.num_values]
        return hk.nets.MLP(sizes)(flat) + 3 * jax.lax.stop_gradient(hk.nets.MLP(sizes)(flat))

    return their_boot_dqn.BootstrappedDqn(
        obs_spec,
        action_spec,
        network,
        num_ensemble=20,
        batch_size=128,
        discount=0.99,
        replay_capacity=10_000,
        min_replay_size=128,
        sgd_period=1,
        target_update_period=4,
        optimizer=optax.adam(1e-3),
        mask_prob=0.5,
        noise_scale=0.0,
    )


def baseline_loop(agent: Any, task: Task) -> Iterator[int]:
    """Yields the steps of each episode of bsuite's own loop, which logs nothing here."""
    environment = task.real()
    step, steps = environment.step, 0

    def counting_step(action: int) -> Any:
        nonlocal steps
        steps += 1
        return step(action)

    environment.step = counting_step
    while True:
        steps = 0
        their_experiment.run(agent, environment, 1)
        yield steps


def our_loop(name: str, backend: str, task: Task) -> Iterator[int]:
    """Yields steps as the command line gets them, with a log row made for every episode."""
    (job,) = _plan.expand(task.bsuite_id, name, backend=backend, num_episodes=10**9)
    for rows in Run(job):
        yield sum(row["episode_len"] for row in rows)


def rate(loop: Iterator[int], seconds: float, min_steps: int = 1) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds or steps < min_steps:
        steps += next(loop)
    return steps / (time.perf_counter() - started)


def measure(name: str, task: Task, rounds: int, seconds: float) -> list[list[float]]:
    """Returns the rates in each round of the baseline, the dm_env backend and the compiled one."""
    environment = task.real()
    specs = environment.observation_spec(), environment.action_spec()
    loops = [
        baseline_loop(baseline(name, *specs), task),
        our_loop(name, "dm_env", task),
        our_loop(name, "compiled", task),
    ]
    for loop in loops:
        rate(loop, 0, WARM_UP_STEPS)
        rate(loop, seconds)
    return [[rate(loop, seconds) for loop in loops] for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bsuite_id", default="catch/0")
    parser.add_argument("--agents", default=",".join(TARGETS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.0, help="per contender and round")
    options = parser.parse_args()

    task = Task.create(options.bsuite_id)
    print(
        f"{task.bsuite_id}, Python {platform.python_version()}, JAX {jax.__version__}, "
        f"{'one pinned core' if PINNED else 'NOT pinned'}, medians of {options.rounds} rounds\n"
    )
    print("| agent | bsuite | dm_env | compiled | dm_env ratio (range) | compiled ratio (range) |")
    print("|---|---|---|---|---|---|")
    missed = []
    for name in options.agents.split(","):
        rates = measure(name, task, options.rounds, options.seconds)
        cells = [f"{statistics.median(column):,.0f}" for column in zip(*rates, strict=True)]
        for column, backend in enumerate(("dm_env", "compiled")):
            ratios = [row[1 + column] / row[0] for row in rates]
            ratio, target = statistics.median(ratios), TARGETS[name][column]
            cells.append(f"{ratio:.1f}× ({min(ratios):.1f} to {max(ratios):.1f})")
            if task.bsuite_id == "catch/0" and ratio < target:
                missed.append(f"{name} on {backend} is below its target of {target}×.")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    main()
