"""How sweeps scale: with workers, batches and grids, and what memory and stored actions cost.

    python benchmarks/sweeps.py workers|vmap|memory|actions|planning

The exit status is 1 if a target is missed. `memory` needs MNIST, and Linux or macOS.
"""

import argparse
import contextlib
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax

from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.sweeps import plan, pools, training
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run

SPEED_UP, GIGABYTES, ACTIONS, PLANNING = 1.7, 2.0, 1.02, 1.5


def seconds(bsuite_id: str, **options: Any) -> float:
    """Times a whole sweep of DQN, from starting its workers to its last file."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        runs = sweep.run(bsuite_id, save_path=folder, progress=False, **options)
        assert (runs.status == "done").all()
        return time.perf_counter() - started


def compare(bsuite_id: str, before: dict[str, Any], after: dict[str, Any], rounds: int) -> float:
    for options in (before, after):  # Fills the cache of compiled programs.
        seconds(bsuite_id, num_episodes=1, **options)
    ratios = []
    for _ in range(rounds):
        old, new = seconds(bsuite_id, **before), seconds(bsuite_id, **after)
        ratios.append(old / new)
        print(f"{before}: {old:.1f} s, {after}: {new:.1f} s, {old / new:.2f}×", flush=True)
    return statistics.median(ratios)


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def memory(agents: str) -> float:
    """Takes one worker through a checkpoint of each agent's two largest runs."""
    pace = training.Pace(checkpoint_seconds=0.5, report_seconds=math.inf)
    with contextlib.closing(pools.Workers(1)) as pool:
        for job in plan.unsaved(Request(bsuite_id="mnist/0,deep_sea/20", agent=agents)):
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
    return peak


def actions(name: str) -> float:
    """Returns DQN's time on the dm_env backend with its actions stored, over that without."""
    (job,) = plan.unsaved(Request(bsuite_id=name, backend="dm_env", num_episodes=10**8))
    run, ratios = Run(job), []
    for turn in range(401):  # Short turns of one run, so that the machine's drift cancels.
        per_step = {}
        for stored in (turn % 2, 1 - turn % 2):
            run.backend.resumable, before = stored, run.agent.stepper.steps
            started, episodes = time.perf_counter(), iter(run.backend)
            while time.perf_counter() < started + 0.02:
                next(episodes)
            per_step[stored] = (time.perf_counter() - started) / (run.agent.stepper.steps - before)
        ratios.append(per_step[True] / per_step[False])
    print(f"{name}: {statistics.median(ratios):.3f}×", flush=True)
    return statistics.median(ratios)


def planning(values: int) -> float:
    """Times the command for a dry run of an environment with this many settings."""
    example = Path(__file__).parents[1] / "examples" / "pure_catch.py"
    grid = f"--env_grid=rows={','.join(str(4 + n) for n in range(values))}"
    command = [Path(sys.executable).with_name("bsuite-zoo"), "run", f"--env={example}", grid]
    started = time.perf_counter()
    subprocess.run([*command, "--dry_run"], check=True, capture_output=True)
    print(f"{values} values: {time.perf_counter() - started:.1f} s", flush=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["workers", "vmap", "memory", "actions", "planning"])
    parser.add_argument("--bsuite_id", default="catch/0-15")
    parser.add_argument("--agents", default="dqn,boot_dqn,actor_critic", help="for memory")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    if options.what == "memory" and memory(options.agents) > GIGABYTES:
        raise SystemExit(f"A worker took more than {GIGABYTES} GB.")
    names = "bandit/0", "catch/0", "gym:CartPole-v1"
    if options.what == "actions" and max([*map(actions, names)]) > ACTIONS:
        raise SystemExit(f"Storing actions cost more than {ACTIONS}×.")
    if options.what == "planning":
        _, few, many = map(planning, (5, 5, 50))  # The first fills the cache of programs.
        if many > PLANNING * few:
            raise SystemExit(f"Ten times the values took more than {PLANNING}× as long.")
    if options.what == "workers":
        ratio = compare(options.bsuite_id, {"workers": 1}, {"workers": 2}, options.rounds)
        if ratio < SPEED_UP:
            raise SystemExit(f"Two workers gave {ratio:.2f}×, and the target is {SPEED_UP}×.")
    if options.what == "vmap":
        print(f"On {jax.devices()[0].device_kind}")
        one = {"workers": 1} if jax.default_backend() == "cpu" else {}
        compare(options.bsuite_id, {"vmap": False, **one}, {"vmap": True, **one}, options.rounds)


if __name__ == "__main__":
    main()
