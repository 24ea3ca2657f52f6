"""The generalist with one ingredient taken out at a time, on short runs of a few ids. It resumes.

python benchmarks/ablation.py [FOLDER]
"""

import sys
from pathlib import Path

from bsuite_zoo.analysis import scores
from bsuite_zoo.experiments import sweep

IDS = {
    300: "cartpole/0,mountain_car/0",
    2000: "catch_scale/0,catch_noise/10,deep_sea/5,memory_len/13,umbrella_length/12",
}
CHANGES = {
    "defaults": {},
    "table=false": {"table": False},
    "memory_scale=0": {"memory_scale": 0},
    "scale_values=false": {"scale_values": False},
    "td_lambda=0": {"td_lambda": 0},
    "action_gap=0": {"action_gap": 0},
    "exploration=0": {"exploration": 0},
}


def main(folder: str = "runs/ablation") -> None:
    for name, settings in CHANGES.items():
        for length, ids in IDS.items():
            options = {"seed": 100, "num_episodes": length, "save_path": Path(folder, name)}
            sweep.run(ids, "generalist", hyperparameters=settings, stop_when_solved=True, **options)
    table = scores.by_run(folder).dropna().pivot(index="agent", columns="bsuite_id", values="score")
    print(table.loc[list(CHANGES)].round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
