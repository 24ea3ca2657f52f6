"""How much faster runs go in a batch than one by one, on JAX's default device.

    python benchmarks/batches.py [--agents=dqn,boot_dqn] [--sizes=16,64] [--bsuite_id=catch/0]

Rates are of all runs together, after compilation and once learning has begun.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import jax

from bsuite_zoo.experiments.backends.batching import Batch
from bsuite_zoo.experiments.sweeps import plan, pools, training
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run

WARM_UP_STEPS = 1_000
EPISODES = 10**7  # More than a run gets through here.


def timer(bsuite_id: str, agent: str, size: int) -> Callable[[float], float]:
    """Returns a function that trains for some seconds, and gives the steps per second."""
    request = Request(bsuite_id=bsuite_id, agent=agent, seeds=size, num_episodes=EPISODES)
    runs = [Run(job) for job in plan.unsaved(request)]
    chunks = (
        iter(runs[0])
        if size == 1
        else training.in_lockstep(runs, Batch([run.backend for run in runs]))
    )

    def steps() -> int:
        return sum(run.latest["steps"] for run in runs if run.latest)

    def rate(seconds: float) -> float:
        before, started = steps(), time.perf_counter()
        while time.perf_counter() - started < seconds:
            next(chunks)
        return (steps() - before) / (time.perf_counter() - started)

    while steps() < size * WARM_UP_STEPS:
        next(chunks)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", default="dqn,boot_dqn,actor_critic")
    parser.add_argument("--sizes", default="16,64", help="runs in a batch")
    parser.add_argument("--bsuite_id", default="catch/0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each size in a round")
    given = parser.parse_args()
    pools.configure_jax()

    print(f"{given.bsuite_id} on {jax.devices()[0].device_kind}, with JAX {jax.__version__}")
    print("| agent | runs | steps/s | ratio to one run (range) |\n|---|---|---|---|")
    sizes = [1, *map(int, given.sizes.split(","))]
    for agent in given.agents.split(","):
        timers = [timer(given.bsuite_id, agent, size) for size in sizes]
        rounds = [[rate(given.seconds) for rate in timers] for _ in range(given.rounds)]
        for size, rates in zip(sizes, zip(*rounds, strict=True), strict=True):
            ratios = [rate / alone for rate, (alone, *_) in zip(rates, rounds, strict=True)]
            ratio = f"{statistics.median(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})"
            print(f"| `{agent}` | {size} | {statistics.median(rates):,.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
