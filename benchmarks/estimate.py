"""How well `bsuite-zoo estimate` works, and its prior.

    python benchmarks/estimate.py left_out              # on the shipped sweeps
    python benchmarks/estimate.py new AGENT [FLAGS]     # an estimate, and then the whole sweep
    python benchmarks/estimate.py prior                 # rewrites analysis/models/prior.json

`new` gives each command an empty folder and an empty cache, and needs Linux or macOS.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from bsuite_zoo.analysis import discovery, estimates, logs, scores
from bsuite_zoo.analysis.models.other_ids import Prior
from bsuite_zoo.analysis.runs import grouped
from bsuite_zoo.experiments import _id_choice
from bsuite_zoo.experiments.sweeps import plan
from bsuite_zoo.experiments.sweeps.options import Request

PRIOR = Path(__file__).parents[1] / "analysis" / "models" / "prior.json"
IN_PRIOR = ("random", "dqn", "actor_critic", "actor_critic_rnn", "generalist", "generalist_v2")
RELATIVES = [
    ("dqn", "double_dqn", "dueling_dqn", "noisy_dqn", "rainbow", "safe_dqn", "mixture"),
    ("actor_critic", "actor_critic_rnn", "ppo"),
    ("generalist", "generalist_v2", "pqn"),
    ("shooting", "alphazero"),
]


def fitted(without: tuple[str, ...] = ()) -> Prior:
    sweeps = [logs.load(f"ref:{agent}").rows() for agent in IN_PRIOR if agent not in without]
    return Prior.fit(np.array([estimates.known_scores(grouped(x, "seed")[0]) for x in sweeps]))


def as_json(prior: Prior) -> str:
    def part(arrays: dict[str, np.ndarray]) -> str:
        return ",\n".join(f'  "{name}": {x.round(2).tolist()}' for name, x in arrays.items())

    return (
        "{" + ",\n ".join(f'"{k}": {{\n{part(x)}\n }}' for k, x in prior._asdict().items()) + "}\n"
    )


def beside_truth(figures: np.ndarray, source: logs.Source) -> pd.DataFrame:
    """Takes [estimate, low, high] for the task mean and each tag."""
    truth = scores.by_tag(source).set_index("tag").score[list(estimates.NAMES)]
    estimate, low, high = figures.T
    covers = (low - 1e-9 <= truth) & (truth <= high + 1e-9)
    found = {"estimate": estimate, "low": low, "high": high, "truth": truth, "covers": covers}
    return pd.DataFrame(found | {"error": estimate - truth})


def row(name: str, ids: int, found: pd.DataFrame) -> str:
    mean, tags = found.iloc[0], found.error.iloc[1:]
    cells = f"{mean.estimate:.3f} ({mean.low:.3f} to {mean.high:.3f})", f"{mean.truth:.3f}"
    cells += f"{np.mean(tags**2) ** 0.5:.3f}", f"{found.covers.sum()} of {len(found)}"
    return f"| {name} | {ids} | {' | '.join(cells)} |"


def left_out() -> None:
    """Makes each sweep's estimate from its stored runs, with a prior that has no relative of it."""
    print(
        "| agent | ids | estimated task mean | true | tags' RMSE | covered |\n" + "|---" * 6 + "|"
    )
    tables = []
    for agent in discovery.reference_agents():
        if discovery.read_reference(agent)[0]["partial"]:
            continue
        prior = fitted(without=next((x for x in RELATIVES if agent in x), (agent,)))
        sweep = plan.unsaved(Request(bsuite_id="SWEEP", agent=agent))
        for seed, runs in grouped(logs.load(f"ref:{agent}").rows(), "seed").items():
            rounds = _id_choice.in_rounds(sweep, prior, runs.copy)
            chosen = {job.task.bsuite_id for picks in rounds for job in picks}
            known = estimates.known_scores([run for run in runs if run.bsuite_id in chosen])
            figures = estimates.summary(estimates.of_experiments(known, prior), np.array(False))
            tables.append(beside_truth(figures, logs.Logs(pd.DataFrame(runs), [])))
            print(
                row(f"`{agent}`" + f", seed {seed}" * bool(seed), len(chosen), tables[-1]),
                flush=True,
            )
    errors = np.array([table.error for table in tables]) ** 2
    print(
        f"\nRMSE {errors[:, 0].mean() ** 0.5:.4f} for the task mean, and "
        f"{errors[:, 1:].mean() ** 0.5:.4f} for a tag ({errors[:, 1:].mean(0).max() ** 0.5:.4f} "
        f"for the worst). The intervals cover {np.mean([x.covers for x in tables]):.3f}."
    )


def new(agent: str, flags: list[str], folder: Path) -> None:
    def timed(*arguments: str) -> tuple[bytes, float, float]:
        """Returns its output, its minutes, and those of CPU."""
        command = [Path(sys.executable).with_name("bsuite-zoo"), *arguments, f"--agent={agent}"]
        command += [*flags, f"--save_path={folder / arguments[0]}"]
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache of {arguments[0]}")}
        started, cpu = time.perf_counter(), sum(os.times()[2:4])
        output = subprocess.run(command, env=cold, check=True, stdout=subprocess.PIPE).stdout
        return output, (time.perf_counter() - started) / 60, (sum(os.times()[2:4]) - cpu) / 60

    output, minutes, cpu = timed("estimate", "--format=csv")
    print(f"The estimate took {minutes:.1f} minutes, and {cpu:.1f} of CPU.", flush=True)
    whole, found = timed("run", "--bsuite_id=SWEEP")[2], pd.read_csv(io.BytesIO(output))
    table = beside_truth(found[["estimate", "low", "high"]].to_numpy(), folder / "run")
    print(table.round(3), row(" ".join([agent, *flags]), found.runs[0], table), sep="\n")
    print(f"The sweep took {whole:.1f} minutes of CPU, so the estimate {cpu / whole:.3f} of that.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["left_out", "new", "prior"])
    parser.add_argument("agent", nargs="?", default="dqn")
    given, flags = parser.parse_known_args()
    if given.what == "prior":
        PRIOR.write_text(as_json(fitted()), "utf-8")
    elif given.what == "left_out":
        left_out()
    else:
        with tempfile.TemporaryDirectory() as folder:
            new(given.agent, flags, Path(folder))


if __name__ == "__main__":
    main()
