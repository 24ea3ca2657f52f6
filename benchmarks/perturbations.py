"""How much of its score an agent keeps when its observations are perturbed. It resumes.

python benchmarks/perturbations.py [--agents=generalist_v2,dqn] [--save_path=runs/perturbations]
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

from bsuite_zoo.analysis import scores
from bsuite_zoo.experiments import sweep

# From every experiment. They were chosen before generalist_v2 was designed.
IDS = (
    *("bandit/0", "bandit_noise/10", "bandit_scale/0"),
    *("mnist/0", "mnist_noise/5", "mnist_scale/19"),
    *("catch/0", "catch_noise/10", "catch_scale/0"),
    *("mountain_car/0", "mountain_car_noise/10", "mountain_car_scale/19"),
    *("cartpole/0", "cartpole_noise/10", "cartpole_scale/19"),
    *("deep_sea/0", "deep_sea/5", "deep_sea_stochastic/2"),
    *("cartpole_swingup/0", "cartpole_swingup/5", "cartpole_swingup/10"),
    *("umbrella_length/5", "umbrella_length/12", "umbrella_distract/4", "umbrella_distract/16"),
    *("discounting_chain/0", "memory_len/4", "memory_len/13", "memory_size/3", "memory_size/9"),
)
PERTURBATIONS = (None, "noise=0.005", "distractors=4", "rotate", "rescale")


def measure(agent: str, folder: Path, ids: tuple[str, ...] = IDS, **options: Any) -> pd.DataFrame:
    """Returns scores [id, perturbation], with seed 0 and unsigned pixels."""
    columns = {}
    for perturb in PERTURBATIONS:
        name = perturb or "clean"
        options |= {"save_path": folder / agent / name, "perturb": perturb}
        done = sweep.run(ids, agent, mnist_pixels="unsigned", stop_when_solved=True, **options)
        if errors := done.error.dropna().tolist():
            raise RuntimeError(f"{agent} failed under {name}: {errors[0]}")
        columns[name] = scores.by_run(options["save_path"]).set_index("bsuite_id").score[list(ids)]
    return pd.DataFrame(columns)


def summary(by_id: pd.DataFrame) -> pd.Series:
    """Returns the mean over ids under each perturbation, with its share of the clean mean."""
    means = by_id.mean()
    return means.map("{:.2f}".format) + (means / means.clean).map(" ({:.0%})".format)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", default="generalist_v2,generalist,dqn")
    parser.add_argument("--save_path", type=Path, default=Path("runs/perturbations"))
    parser.add_argument("--workers", type=int)
    given, summaries = parser.parse_args(), {}
    for agent in given.agents.split(","):
        by_id = measure(agent, given.save_path, workers=given.workers)
        print(agent, by_id.round(2).to_string(), sep="\n")
        summaries[agent] = summary(by_id)
    print(pd.DataFrame(summaries).T.to_string())


if __name__ == "__main__":
    main()
