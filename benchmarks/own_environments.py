"""The speed of a user's pure catch beside our twin, and of PPO on MinAtar beside rejax's.

    python benchmarks/own_environments.py [--rejax=PYTHON]

Each pair takes turns on one core. The exit status is 1 if the user's catch is 10% slower.
"""

import argparse
import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forks import compare, rate, warmed_up

from bsuite_zoo.experiments.sweeps import pools

CATCH = str(Path(__file__).parents[1] / "examples" / "pure_catch.py")
BREAKOUT = "gymnax:Breakout-MinAtar"


def rejax_loop(python: str, num_envs: int) -> Iterator[list[dict[str, int]]]:
    command = [python, str(Path(__file__).with_name("rejax_ppo.py")), str(num_envs)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        while True:
            print(file=process.stdin, flush=True)
            yield [{"episode_len": int(process.stdout.readline())}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rejax", help="a Python that has rejax, as `make benchmark` makes")
    python = parser.parse_args().rejax
    with contextlib.suppress(AttributeError):  # Not every system can pin a process.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    pools.configure_jax()
    print("| what | on | speed, as a ratio (range) |\n|---|---|---|")
    ratios = [
        compare(
            f"`{name}`, beside the twin",
            "a user's catch",
            warmed_up(name, CATCH),
            warmed_up(name, "catch/0"),
        )
        for name in ("dqn", "boot_dqn", "actor_critic", "ppo")
    ]
    for num_envs in (1, 16) if python else ():
        ours, theirs = warmed_up("ppo", BREAKOUT, network="cnn"), rejax_loop(python, num_envs)
        for _ in range(2):  # It compiles again once its state has its final types.
            next(theirs)
        print(f"| steps a second: ours {rate(ours, 4):,.0f}, rejax's {rate(theirs, 4):,.0f} | | |")
        compare(f"`ppo`, beside rejax's with num_envs={num_envs}", BREAKOUT, ours, theirs, 5, 3)
    if min(ratios) < 0.9:
        raise SystemExit("A user's catch is more than 10% slower than the twin.")


if __name__ == "__main__":
    main()
