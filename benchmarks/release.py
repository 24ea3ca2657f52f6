"""The speed of this checkout beside that of an earlier commit, on one pinned core.

    python benchmarks/release.py [steps] [quick] [--agents=dqn] [--bsuite_id=catch/0] [--after=N]

`steps` lets the two take turns in short rounds, compiled. `quick` times a whole command with an
empty cache. The exit status is 1 if a ratio is below its target.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
BASELINE = "8ece5f3"  # The last release without the kernel.
IDS = "catch/0,cartpole/0,mountain_car/0,deep_sea/20,mnist/0"
TARGETS = {
    "boot_dqn": dict(zip([*IDS.split(","), "quick"], (2.5, 2.5, 2.5, 2.5, 3, 2.5), strict=True)),
    "dqn": dict(zip([*IDS.split(","), "quick"], (1.4, 1.4, 1.4, 2, 2, 1.4), strict=True)),
}
SETTINGS = {"boot_dqn": {"mask_prob": 0.5}}  # The baseline's default, so that both do like work.
NO_SLOWER = 0.95  # The target of any other case.


def new_run(agent: str, bsuite_id: str) -> Any:
    """Returns a `Run` of whichever release is on the path."""
    from bsuite_zoo import experiments

    # Trying an import would not tell, as an editable install supplies what a release lacks.
    folder = Path(experiments.__file__).parent
    options = {"hyperparameters": SETTINGS.get(agent), "num_episodes": 10**8}
    if (folder / "sweeps" / "run.py").exists():
        from bsuite_zoo.experiments.sweeps import plan
        from bsuite_zoo.experiments.sweeps.options import Request
        from bsuite_zoo.experiments.sweeps.run import Run

        return Run(*plan.unsaved(Request(bsuite_id=bsuite_id, agent=agent, **options)))
    if (folder / "scheduling" / "run.py").exists():
        from bsuite_zoo.experiments.scheduling.plans import expand
        from bsuite_zoo.experiments.scheduling.run import Run
    else:
        from bsuite_zoo.experiments._plan import expand
        from bsuite_zoo.experiments._run import Run
    return Run(*expand(bsuite_id, agent, **options))


def serve(agent: str, bsuite_id: str, warm_up: int) -> None:
    """Trains for as many seconds as each line of input says, and answers with its rate."""
    run = new_run(agent, bsuite_id)
    counts = (int(run.backend.snapshot()["steps"]) for _ in run)
    steps = next(count for count in counts if count > warm_up)
    for line in sys.stdin:
        started, before = time.process_time(), steps
        while time.process_time() - started < float(line):
            steps = next(counts)
        print((steps - before) / (time.process_time() - started), flush=True)


@contextlib.contextmanager
def contender(environment: dict[str, str], *case: str) -> Iterator[Callable[[float], float]]:
    command = [sys.executable, __file__, "--serve", *case]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def rate(seconds: float) -> float:
            print(seconds, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        rate(0.5)
        yield rate


def time_quick(environment: dict[str, str], agent: str, num_episodes: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "from bsuite_zoo.cli.main import main; main()", "run"]
        command += [f"--agent={agent}", "--bsuite_id=quick", f"--num_episodes={num_episodes}"]
        command += [f"--set={name}={x}" for name, x in SETTINGS.get(agent, {}).items()]
        environment = environment | {"XDG_CACHE_HOME": folder, "JAX_COMPILATION_CACHE_DIR": folder}
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - started


def check_out(commit: str, folder: Path) -> dict[str, str]:
    """Returns the environment of a process that imports `bsuite_zoo` as it was at that commit."""
    package = folder / "bsuite_zoo"
    package.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "x"], cwd=package, input=archive.stdout, check=True)
    (package / "__init__.py").touch()
    return os.environ | {"PYTHONPATH": str(folder)}


def report(agent: str, case: str, old: str, new: str, ratios: list[float]) -> bool:
    ratio, target = statistics.median(ratios), TARGETS.get(agent, {}).get(case, NO_SLOWER)
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if ratios[1:] else ""
    print(f"| `{agent}` | {case} | {old} | {new} | {ratio:.2f}×{spread} | {target}× |", flush=True)
    return ratio >= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["steps", "quick"])
    parser.add_argument("--agents", default=",".join(TARGETS))
    parser.add_argument("--bsuite_id", default=IDS)
    parser.add_argument("--commit", default=BASELINE)
    parser.add_argument("--after", type=int, default=300, help="steps before the first round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--num_episodes", type=int, default=10, help="of each run of `quick`")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(*options.serve, options.after)

    with contextlib.suppress(AttributeError):  # Not every system can pin a process.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"| agent | id | {options.commit} | now | ratio (range) | target |\n{'|---' * 6}|")
    met = []
    with tempfile.TemporaryDirectory() as folder:
        both = check_out(options.commit, Path(folder)), dict(os.environ)
        for agent in options.agents.split(","):
            for bsuite_id in options.bsuite_id.split(",") if "steps" in options.tables else ():
                case = agent, bsuite_id, f"--after={options.after}"
                with contender(both[0], *case) as old, contender(both[1], *case) as new:
                    rounds = [(old(0.5), new(0.5)) for _ in range(options.rounds)]
                rates = (f"{statistics.median(x):,.0f}/s" for x in zip(*rounds, strict=True))
                met.append(report(agent, bsuite_id, *rates, [b / a for a, b in rounds]))
            if "quick" in options.tables:
                before, now = (time_quick(x, agent, options.num_episodes) for x in both)
                met.append(
                    report(agent, "quick", f"{before:.0f} s", f"{now:.0f} s", [before / now])
                )
    if not all(met):
        raise SystemExit(f"{met.count(False)} of {len(met)} ratios are below their targets.")


if __name__ == "__main__":
    main()
