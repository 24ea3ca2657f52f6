"""How sweeps scale: with workers, batches and grids, and what memory and stored actions cost.

    python benchmarks/sweeps.py workers|batches|memory|actions|planning
    python benchmarks/sweeps.py startup --beside=OTHER/bin/bsuite-zoo

`batches` is for an accelerator. `memory` needs MNIST, and Linux or macOS.
"""

import argparse
import contextlib
import itertools
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.backends.batching import Batch
from bsuite_zoo.experiments.sweeps import plan, pools, training
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run

WARM_UP_STEPS = 1_000


def workers(given: argparse.Namespace) -> None:
    """Times whole sweeps of DQN with one worker and with two, from start-up to the last file."""

    def seconds(**options: Any) -> float:
        with tempfile.TemporaryDirectory() as folder:
            started, ids = time.perf_counter(), given.bsuite_id or "catch/0-15"
            runs = sweep.run(ids, save_path=folder, progress=False, **options)
            assert (runs.status == "done").all()
            return time.perf_counter() - started

    seconds(num_episodes=1)  # Fills the cache of compiled programs.
    for _ in range(given.rounds):
        one, two = seconds(workers=1), seconds(workers=2)
        print(f"One worker: {one:.1f} s, two: {two:.1f} s, {one / two:.2f}×", flush=True)


def batches(given: argparse.Namespace) -> None:
    """Sets the steps per second of all runs in a batch beside those of a run on a worker's core."""
    pools.configure_jax()
    print(f"On {jax.devices()[0].device_kind}, with JAX {jax.__version__}")
    print("| agent | id | runs | steps/s | cores (range) |\n|---|---|---|---|---|")
    ids, sizes = (given.bsuite_id or "catch/0").split(","), [*map(int, given.sizes.split(","))]
    with contextlib.closing(pools.Workers(1)) as pool:
        pool.renew(0)
        for agent, bsuite_id, size in itertools.product(given.agents.split(","), ids, sizes):
            rate, speeds, ratios = batch_timer(bsuite_id, agent, size), [], []
            for _ in range(given.rounds):
                speeds.append(rate())
                ratios.append(speeds[-1] / pool.submit(0, rate_alone, bsuite_id, agent).result())
            speed = f"{statistics.median(speeds):,.0f}"
            cores = f"{statistics.median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
            print(f"| `{agent}` | {bsuite_id} | {size} | {speed} | {cores} |", flush=True)


def rate_alone(bsuite_id: str, agent: str) -> float:
    pools.configure_jax()
    return batch_timer(bsuite_id, agent, 1)()


def batch_timer(bsuite_id: str, agent: str, size: int) -> Callable[[], float]:
    """Returns a function that trains for a moment, and gives the steps per second."""
    request = Request(bsuite_id=bsuite_id, agent=agent, seeds=size, num_episodes=10**7)
    runs = [Run(job) for job in plan.unsaved(request)]
    if size == 1:
        chunks = iter(runs[0])
    else:
        chunks = training.in_lockstep(runs, Batch([run.backend for run in runs]))

    def steps() -> int:
        return sum(run.latest["steps"] for run in runs if run.latest)

    def rate() -> float:
        before, started = steps(), time.perf_counter()
        while time.perf_counter() - started < 0.6:
            next(chunks)
        return (steps() - before) / (time.perf_counter() - started)

    while steps() < size * WARM_UP_STEPS:
        next(chunks)
    return rate


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def memory(given: argparse.Namespace) -> None:
    """Takes one worker through a checkpoint of each agent's two largest runs."""
    pace = training.Pace(checkpoint_seconds=0.5, report_seconds=math.inf)
    with contextlib.closing(pools.Workers(1)) as pool:
        ids = given.bsuite_id or "mnist/0,deep_sea/20"
        for job in plan.unsaved(Request(bsuite_id=ids, agent=given.agents)):
            checkpoint = None
            for _ in range(2):
                pool.renew(0)
                call = pool.submit(0, training.start, "run", [job], [checkpoint], pace)
                (report,) = call.result().values()
                pool.submit(0, training.abandon, "run").result()
                assert report.status == "running", report.error
                checkpoint = report.checkpoint
            peak = pool.submit(0, peak_gigabytes).result()
            print(f"Peak after {job}: {peak:.2f} GB", flush=True)


def actions(given: argparse.Namespace) -> None:
    """Sets DQN's time on the dm_env backend with its actions stored beside that without."""

    def seconds_per_step(run: Run, stored: bool) -> float:
        run.backend.resumable, before = stored, run.agent.stepper.steps
        started, episodes = time.perf_counter(), iter(run.backend)
        while time.perf_counter() < started + 0.02:
            next(episodes)
        return (time.perf_counter() - started) / (run.agent.stepper.steps - before)

    ids = (
        given.bsuite_id.split(",")
        if given.bsuite_id
        else ["bandit/0", "catch/0", "gym:CartPole-v1"]
    )
    for name in ids:
        (job,) = plan.unsaved(Request(bsuite_id=name, backend="dm_env", num_episodes=10**8))
        run, ratios = Run(job), []
        for _ in range(70 * given.rounds):  # Short turns, in both orders, so that drift cancels.
            a, b, c, d = (seconds_per_step(run, stored) for stored in (True, False, False, True))
            ratios.append((a + d) / (b + c))
        print(f"{name}: {statistics.median(ratios):.3f}×", flush=True)


def planning(given: argparse.Namespace) -> None:
    """Times a dry run of an environment with few settings and with many."""
    example = Path(__file__).parents[1] / "examples" / "pure_catch.py"
    command = [Path(sys.executable).with_name("bsuite-zoo"), "run", f"--env={example}", "--dry_run"]
    for values in (5, 5, 50):  # The first fills the cache of programs.
        grid = f"--env_grid=rows={','.join(str(4 + n) for n in range(values))}"
        started = time.perf_counter()
        subprocess.run([*command, grid], check=True, capture_output=True)
        print(f"{values} values: {time.perf_counter() - started:.1f} s", flush=True)


def startup(given: argparse.Namespace) -> None:
    """Times `quick` with 10 episodes and an empty cache, in turns with another installation."""

    def seconds(command: str | Path) -> float:
        with tempfile.TemporaryDirectory() as folder:
            arguments = [command, "run", "--agent=dqn", "--bsuite_id=quick", "--num_episodes=10"]
            cold, started = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}, time.perf_counter()
            subprocess.run(arguments, cwd=folder, env=cold, check=True, capture_output=True)
            return time.perf_counter() - started

    for _ in range(given.rounds):
        ours, theirs = seconds(Path(sys.executable).with_name("bsuite-zoo")), seconds(given.beside)
        print(f"{ours:.1f} s, beside {theirs:.1f} s: {ours / theirs:.2f}×", flush=True)


def main() -> None:
    measures = {x.__name__: x for x in (workers, batches, memory, actions, planning, startup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=measures)
    parser.add_argument("--bsuite_id")
    parser.add_argument(
        "--agents", default="dqn,boot_dqn,actor_critic", help="of batches and memory"
    )
    parser.add_argument("--sizes", default="16,64", help="runs in a batch")
    parser.add_argument("--beside", type=os.path.abspath, help="the other installation's command")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    measures[given.what](given)


if __name__ == "__main__":
    main()
