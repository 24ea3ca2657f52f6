"""The speed of a fork beside its original, and of each of the kit's tricks beside the plain way.

    python benchmarks/forks.py [forks] [tricks]

Each pair takes turns in short rounds on one core. The exit status is 1 if a fork is 10% slower.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import optax

from bsuite_zoo import agents, networks
from bsuite_zoo.agents.parts import optimizers
from bsuite_zoo.agents.runtime import forking
from bsuite_zoo.experiments.sweeps import plan, pools
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run
from bsuite_zoo.networks import kernel
from bsuite_zoo.replay import windows

MUNCHAUSEN = Path(__file__).parents[1] / "examples" / "munchausen_dqn.py"
WARM_UP_STEPS = 1_000
# The agent to try it on, and the plain way to put in its place.
TRICKS: dict[str, tuple[str, Any, str, Callable[..., Any]]] = {
    "The kernel": ("dqn", kernel, "takes", lambda _: False),
    "The kernel, for an ensemble": ("boot_dqn", kernel, "takes", lambda _: False),
    "`Network.on_rows`": ("boot_dqn", networks.Network, "on_rows", lambda network, _: network),
    "The kernel's Adam": ("dqn", optimizers, "adam", lambda rate, _: optax.adam(rate)),
    "`windows.with_less_padding`": (
        "actor_critic_rnn",
        windows,
        "with_less_padding",
        lambda f, window, _: f(window),
    ),
}


def warmed_up(agent: Any, bsuite_id: str, **settings: Any) -> Iterator[list[Any]]:
    request = Request(
        bsuite_id=bsuite_id, agent=agent, hyperparameters=settings, num_episodes=10**8
    )
    (job,) = plan.unsaved(request)
    with job.factory.importable():
        chunks = iter(Run(job))
    next(rows for rows in chunks if rows and rows[-1]["steps"] > WARM_UP_STEPS)
    return chunks


def rate(chunks: Iterator[list[Any]], seconds: float = 0.5) -> float:
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        steps += sum(row["episode_len"] for row in next(chunks))
    return steps / (time.perf_counter() - started)


def compare(
    what: str, bsuite_id: str, ours: Any, baseline: Any, rounds: int = 9, seconds: float = 0.5
) -> float:
    ratios = [rate(ours, seconds) / rate(baseline, seconds) for _ in range(rounds)]
    ratio = statistics.median(ratios)
    print(
        f"| {what} | {bsuite_id} | {ratio:.2f}× ({min(ratios):.2f} to {max(ratios):.2f}) |",
        flush=True,
    )
    return ratio


def forks() -> None:
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("dqn", "boot_dqn", "actor_critic", "ppo"):
            fork = forking.fork(name, Path(folder, f"my_{name}.py"))
            for bsuite_id in ("catch/0", "deep_sea/20"):
                pair = warmed_up(fork, bsuite_id), warmed_up(name, bsuite_id)
                ratios.append(compare(f"a fork of `{name}`", bsuite_id, *pair))
    pair = warmed_up(MUNCHAUSEN, "deep_sea/20"), warmed_up("dqn", "deep_sea/20")
    compare("Munchausen DQN, beside `dqn`", "deep_sea/20", *pair)
    if min(ratios) < 0.9:
        raise SystemExit("A fork is more than 10% slower than its original.")


def tricks() -> None:
    for trick, (name, module, attribute, plain) in TRICKS.items():

        class Plain(agents.find(name).Algorithm):
            """A class of its own gets a compilation of its own."""

        settings = (
            {"mask_prob": 0.5} if name == "boot_dqn" else {}
        )  # So that there are rows to skip.
        for bsuite_id in ("catch/0", "deep_sea/20"):
            with mock.patch.object(module, attribute, plain):
                baseline = warmed_up(Plain, bsuite_id, **settings)
            ours = warmed_up(name, bsuite_id, **settings)
            compare(f"{trick}, in `{name}`", bsuite_id, ours, baseline)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["forks", "tricks"])
    tables = parser.parse_args().tables
    with contextlib.suppress(AttributeError):  # Not every system can pin a process.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pools.configure_jax()
    print("| what | id | speed, as a ratio (range) |\n|---|---|---|")
    for table in tables:
        {"forks": forks, "tricks": tricks}[table]()


if __name__ == "__main__":
    main()
