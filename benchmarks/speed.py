"""Steps per second of both backends beside bsuite's own JAX baselines, on one pinned core.

    python benchmarks/speed.py [--bsuite_id=catch/0,deep_sea/20] [--agents=dqn] [--rejax=PYTHON]

The contenders for an agent take turns in short rounds, so that a machine whose speed drifts
slows them alike. The exit status is 1 if a ratio is below its target.
"""

import argparse
import importlib
import itertools
import math
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Before JAX is imported, because it sizes its thread pools by the cores it may use.
PINNED = hasattr(os, "sched_setaffinity")
if PINNED:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import haiku as hk  # noqa: E402
import jax  # noqa: E402
import optax  # noqa: E402
from bsuite import sweep  # noqa: E402
from bsuite.baselines import experiment as their_experiment  # noqa: E402
from bsuite.baselines.jax import actor_critic_rnn as their_rnn  # noqa: E402
from bsuite.baselines.jax import boot_dqn as their_boot_dqn  # noqa: E402

from bsuite_zoo.agents import find  # noqa: E402
from bsuite_zoo.agents.runtime.registry import AGENTS  # noqa: E402
from bsuite_zoo.environments.tasks import Task  # noqa: E402
from bsuite_zoo.experiments.sweeps import plan  # noqa: E402
from bsuite_zoo.experiments.sweeps.options import Request  # noqa: E402
from bsuite_zoo.experiments.sweeps.run import Run  # noqa: E402

# The least speed-up over the baseline, by id and backend.
TARGETS = {
    ("catch/0", "dm_env"): {"dqn": 3, "boot_dqn": 3, "actor_critic": 3},
    ("catch/0", "compiled"): {
        "dqn": 15,
        "boot_dqn": 15,
        "actor_critic": 120,
        "actor_critic_rnn": 5,
    },
    ("deep_sea/20", "compiled"): {"dqn": 10, "boot_dqn": 8, "actor_critic": 15},
}
# An agent that bsuite lacks is set beside its DQN, unless this names a closer relative.
NAMESAKES = ("dqn", "boot_dqn", "actor_critic", "actor_critic_rnn")
RELATIVES = {name: name for name in NAMESAKES} | {"ppo": "actor_critic"}
GYMNAX_NAMES = {"catch": "Catch-bsuite", "deep_sea": "DeepSea-bsuite"}
WARM_UP_STEPS = 150  # Past compilation, and past the steps that only fill the replay.


def baseline(name: str, obs_spec: Any, action_spec: Any) -> Any:
    """Returns bsuite's agent with our hyperparameters, where they differ from its own."""
    if name == "boot_dqn":
        return ensemble_baseline(obs_spec, action_spec)
    if name == "actor_critic_rnn":
        return recurrent_baseline(obs_spec, action_spec)
    module = importlib.import_module(f"bsuite.baselines.jax.{name}")
    return module.default_agent(obs_spec, action_spec)


def recurrent_baseline(obs_spec: Any, action_spec: Any) -> Any:
    ours = find("actor_critic_rnn").Algorithm(action_spec.num_values).hyperparameters()

    def network(observations: jax.Array, state: hk.LSTMState) -> Any:
        torso = hk.nets.MLP(ours["hidden_sizes"], activate_final=True)(hk.Flatten()(observations))
        recalled, state = hk.LSTM(ours["core_size"])(torso, state)
        both = jax.numpy.hstack([torso, recalled])
        return (hk.Linear(action_spec.num_values)(both), hk.Linear(1)(both)[:, 0]), state

    blank = hk.LSTMState(*jax.numpy.zeros((2, 1, ours["core_size"])))
    rest = [ours[key] for key in ("sequence_length", "discount", "td_lambda", "entropy_cost")]
    adam, rng = optax.adam(ours["learning_rate"]), hk.PRNGSequence(0)
    return their_rnn.ActorCriticRNN(obs_spec, action_spec, network, blank, adam, rng, *rest)


def ensemble_baseline(obs_spec: Any, action_spec: Any) -> Any:
    def network(observations: jax.Array) -> jax.Array:
        flat, sizes = hk.Flatten()(observations), [50, 50, action_spec.num_values]
        return hk.nets.MLP(sizes)(flat) + 5 * jax.lax.stop_gradient(hk.nets.MLP(sizes)(flat))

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
        mask_prob=1.0,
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
    request = Request(bsuite_id=task.bsuite_id, agent=name, backend=backend, num_episodes=10**9)
    (job,) = plan.unsaved(request)
    for rows in Run(job):
        yield sum(row["episode_len"] for row in rows)


def rejax_loop(python: str, task: Task) -> Iterator[int]:
    """Yields the steps of rejax's DQN, in a process that inherits this one's core."""
    size = sweep.SETTINGS[task.bsuite_id].get("size")
    script = Path(__file__).with_name("rejax_dqn.py")
    command = [python, script, GYMNAX_NAMES[task.bsuite_id.partition("/")[0]]]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command + ([str(size)] if size else []), **pipes) as process:
        while True:
            print(file=process.stdin, flush=True)
            yield int(process.stdout.readline())


def matmul_loop(size: int = 1024) -> Iterator[int]:
    """Yields the floating-point operations of one large product after another."""
    matrix, square = jax.numpy.ones((size, size)), jax.jit(lambda x: x @ x)
    while True:
        square(matrix).block_until_ready()
        yield 2 * size**3


def operations_per_step(name: str, task: Task) -> float | None:
    """Counts the products that a step needs: none for one-hot inputs, padding or masked rows."""
    if name not in ("dqn", "boot_dqn", "actor_critic"):
        return None
    (job,) = plan.unsaved(Request(bsuite_id=task.bsuite_id, agent=name))
    settings, twin = job.settings, task.twin().compact()
    inputs = math.prod(getattr(twin.observation_spec(), "shape", [0]))
    outputs = twin.action_spec().num_values + (name == "actor_critic")
    layers = [
        2 * m * n for m, n in itertools.pairwise([inputs, *settings["hidden_sizes"], outputs])
    ]
    forward, backward = sum(layers), 2 * sum(layers) - layers[0]
    if name == "actor_critic":
        return 2 * forward + backward
    rows = settings["batch_size"] * settings.get("num_ensemble", 1) * settings.get("mask_prob", 1)
    priors = 1 + 2 * settings["num_ensemble"] if name == "boot_dqn" else 0
    return (1 + priors) * forward + rows * (2 * forward + backward)


def rate(loop: Iterator[int], seconds: float, min_steps: int = 1) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds or steps < min_steps:
        steps += next(loop)
    return steps / (time.perf_counter() - started)


def measure(name: str, task: Task, options: argparse.Namespace) -> list[dict[str, float]]:
    """Returns each contender's rate in each round."""
    environment = task.real()
    specs = environment.observation_spec(), environment.action_spec()
    theirs = baseline(RELATIVES.get(name, "dqn"), *specs)
    loops = {"bsuite": baseline_loop(theirs, task), "peak": matmul_loop()}
    for backend in ("compiled", "dm_env"):
        if backend == "compiled" or task.bsuite_id != "deep_sea/20":
            loops[backend] = our_loop(name, backend, task)
    if options.rejax and name == "dqn" and task.bsuite_id.partition("/")[0] in GYMNAX_NAMES:
        loops["rejax"] = rejax_loop(options.rejax, task)
    seconds = {key: options.seconds / (10 if key == "peak" else 1) for key in loops}
    for key, loop in loops.items():
        rate(loop, 0, WARM_UP_STEPS)
        rate(loop, seconds[key])
    return [{key: rate(loops[key], seconds[key]) for key in loops} for _ in range(options.rounds)]


def report(name: str, task: Task, rounds: list[dict[str, float]]) -> list[str]:
    """Prints a row for each contender, and returns the targets that were missed."""
    missed, operations = [], operations_per_step(name, task)
    for key in ("bsuite", "rejax", "dm_env", "compiled"):
        if key not in rounds[0]:
            continue
        speed = statistics.median(rates[key] for rates in rounds)
        per_peak = statistics.median(rates[key] / rates["peak"] for rates in rounds)
        share = f"{operations * per_peak:.1%}" if operations else ""
        ratios = [rates[key] / rates["bsuite"] for rates in rounds]
        ratio, target = statistics.median(ratios), TARGETS.get((task.bsuite_id, key), {}).get(name)
        spread = f"{ratio:.1f}× ({min(ratios):.1f} to {max(ratios):.1f})" if key != "bsuite" else ""
        by = (
            key
            if key != "bsuite" or name in NAMESAKES
            else f"bsuite's {RELATIVES.get(name, 'dqn')}"
        )
        cells = [task.bsuite_id, name, by, f"{speed:,.0f}", spread, f"{target}×" if target else ""]
        print(f"| {' | '.join(cells)} | {share} |", flush=True)
        if target and ratio < target:
            missed.append(f"{name} on {task.bsuite_id} ({key}) is below its target of {target}×.")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bsuite_id", default="catch/0,deep_sea/20")
    parser.add_argument("--agents", default=",".join(name for name in AGENTS if name != "random"))
    parser.add_argument("--rejax", help="the Python of an environment that has rejax")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.75, help="per contender and round")
    options = parser.parse_args()

    print(
        f"Python {platform.python_version()}, JAX {jax.__version__}, "
        f"{'one pinned core' if PINNED else 'NOT pinned'}, medians of {options.rounds} rounds\n"
    )
    print("| id | agent | run by | steps/s | ratio (range) | target | of matmul peak |")
    print("|---|---|---|---|---|---|---|")
    missed, peaks = [], []
    for task in map(Task.create, options.bsuite_id.split(",")):
        for name in options.agents.split(","):
            rounds = measure(name, task, options)
            missed += report(name, task, rounds)
            peaks += [rates["peak"] for rates in rounds]
    print(f"\nThe matmul peak is {statistics.median(peaks) / 1e9:.0f} GFLOP/s.")
    if missed:
        raise SystemExit("\n".join(missed))


if __name__ == "__main__":
    main()
