"""How well `bsuite-zoo check` works: the bugs that it finds, its false alarms, and its time.

    python benchmarks/check.py tuning|held_out [--agents=dqn,numpy]
    python benchmarks/check.py alarms [--agents=dqn] [--seeds=20]
    python benchmarks/check.py time [--agents=dqn]

The first two plant the bugs of `bugs/` in forks. `time` runs whole commands with an empty cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from bsuite_zoo.agents import AGENTS
from bsuite_zoo.agents.runtime import forking
from bsuite_zoo.experiments import check
from bsuite_zoo.experiments.sweeps import pools

BUGS = Path(__file__).with_name("bugs")
NUMPY_AGENT = BUGS / "numpy_agent.py"
LEARNERS = [*(name for name in AGENTS if name not in ("random", "shooting")), "numpy"]


def planted(bug: dict[str, Any], path: Path) -> Path:
    original = NUMPY_AGENT if bug["agent"] == "numpy" else forking.fork(bug["agent"], path)
    text = original.read_text("utf-8")
    for old, new in bug["edits"]:
        if text.count(old) != 1:
            raise ValueError(f"{bug['agent']} no longer has {old!r} just once.")
        text = text.replace(old, new)
    path.write_text(text, "utf-8")
    return path


def of_bugs(half: str, agents: list[str]) -> None:
    listed = tomllib.loads((BUGS / f"{half}.toml").read_text("utf-8"))["bugs"]
    bugs, caught, named = [x for x in listed if x["agent"] in agents], 0, 0
    print("| agent | bug | its cause | probes that fail | causes named |\n|---|---|---|---|---|")
    for bug in bugs:
        with tempfile.TemporaryDirectory() as folder:
            found = check.run(planted(bug, Path(folder, "planted.py")))
        caught += not found
        named += found.causes[:1] == [bug["cause"]]
        failed = ", ".join(probe["name"] for probe in found.probes if not probe["passed"])
        cells = f"`{bug['agent']}`", bug["what"], bug["cause"], failed, ", ".join(found.causes)
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nOf {len(bugs)} bugs, {caught} are caught, and for {named} the first cause is right.")


def of_alarms(agents: list[str], seeds: int) -> None:
    for name in agents:
        started, steps, passed = time.perf_counter(), 0, 0
        for seed in range(seeds):
            found = check.run(NUMPY_AGENT if name == "numpy" else name, seed=seed)
            steps, passed = (
                steps + sum(sum(x["steps"]) for x in found.probes),
                passed + found.passed,
            )
            for probe in (x for x in found.probes if not x["passed"]):
                print(f"{name}, seed {seed}: {probe}", flush=True)
        seconds = (time.perf_counter() - started) / seeds
        print(
            f"| `{name}` | {passed} of {seeds} | {steps // seeds:,} | {seconds:.1f} |", flush=True
        )


def of_time(agents: list[str]) -> None:
    def seconds(*arguments: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            command = [Path(sys.executable).with_name("bsuite-zoo"), *arguments]
            cold, started = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder}, time.perf_counter()
            subprocess.run(command, cwd=folder, env=cold, check=True, capture_output=True)
            return time.perf_counter() - started

    for name in agents:
        flag = f"--agent={NUMPY_AGENT.absolute() if name == 'numpy' else name}"
        run, checking = seconds("run", flag, "--bsuite_id=catch/0"), seconds("check", flag)
        print(f"| `{name}` | {run:.1f} s | {checking:.1f} s | {checking / run:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", choices=["tuning", "held_out", "alarms", "time"])
    parser.add_argument("--agents")
    parser.add_argument("--seeds", type=int, default=20)
    given = parser.parse_args()
    agents = given.agents.split(",") if given.agents else LEARNERS
    if given.table == "time":
        of_time([name for name in agents if "sac" not in name])
        return
    pools.configure_jax()
    if given.table == "alarms":
        of_alarms(agents, given.seeds)
    else:
        of_bugs(given.table, agents)


if __name__ == "__main__":
    main()
