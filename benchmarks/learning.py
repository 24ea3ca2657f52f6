"""The manual's figures of what agents learn, beyond the reference results. Each resumes.

    python benchmarks/learning.py FIGURES [--agents=dqn] [--save_path=runs/learning] [--workers=N]

ablation       a generalist with one ingredient taken out at a time, on short runs of a few ids
perturbations  how much of its score an agent keeps when its observations are perturbed
memory         PPO with and without memory on the extra experiments
safety         how often the pole falls with and without the safety filter
tuning         `tune` against a grid with as many steps, both judged on new seeds
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd

from bsuite_zoo.agents import base
from bsuite_zoo.analysis import intervals, logs, scores
from bsuite_zoo.experiments import sweep, tune


def train(*arguments: Any, **options: Any) -> pd.DataFrame:
    runs = sweep.run(*arguments, **options)
    if errors := runs.error.dropna().tolist():
        raise RuntimeError(f"A run in {options['save_path']} failed: {errors[0]}")
    return runs


DESIGN_SEED = 100  # The generalists were designed with it.
ABLATION_RUNS: dict[str, dict[str, dict[str, Any]]] = {
    "generalist": {
        "cartpole/0": {"num_episodes": 300},
        "mountain_car/0": {"num_episodes": 300},
        "catch_noise/10": {"num_episodes": 2000},
        "catch_scale/0": {"num_episodes": 2000},
        "deep_sea/5": {"num_episodes": 2000},
        "memory_len/13": {"num_episodes": 2000},
        "umbrella_length/12": {"num_episodes": 2000},
    },
    "generalist_v2": {
        "cartpole_swingup/5": {"num_episodes": 1000},
        "catch_noise/10": {"num_episodes": 2000},
        "mnist/0": {"num_episodes": 10_000},  # A shorter run has no score.
        "associative_retrieval/0": {"num_episodes": 10_000},
        "deep_sea/5": {"num_episodes": 1000, "perturb": "noise=0.005"},
        "umbrella_distract/16": {"num_episodes": 3000},
        "memory_len/17": {"num_episodes": 2000},
        "memory_size/16": {"num_episodes": 10_000},
    },
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "generalist": {
        "table": False,
        "memory_scale": 0,
        "scale_values": False,
        "td_lambda": 0,
        "action_gap": 0,
        "exploration": 0,
    },
    "generalist_v2": {
        "bonus_scale": 0,
        "table": False,
        "tolerance": 0,
        "trace_scale": 0,
        "keyed_scale": 0,
        "recall_scale": 0,
        "weight_decay": 0,
        "slowing": 0,
    },
}


def ablation(folder: Path, agents: str = "generalist,generalist_v2", **options: Any) -> None:
    """Prints scores [change, id]."""

    def score(agent: str, change: dict[str, Any], bsuite_id: str, place: Path) -> float:
        how = {"seed": DESIGN_SEED, "stop_when_solved": True, **ABLATION_RUNS[agent][bsuite_id]}
        train(bsuite_id, agent, hyperparameters=change, save_path=place, **how, **options)
        is_extra = bsuite_id.startswith("associative_retrieval")
        return (scores.by_extra if is_extra else scores.by_run)(place).score.dropna().item()

    for agent in agents.split(","):
        changes = {f"{name}={x}".lower(): {name: x} for name, x in ABLATIONS[agent].items()}
        rows = {}
        for label, change in {"defaults": {}, **changes}.items():
            place = folder / agent / label
            rows[label] = {x: score(agent, change, x, place / x) for x in ABLATION_RUNS[agent]}
        print(agent, pd.DataFrame(rows).T.round(2).to_string(), sep="\n")


# From every experiment. They were chosen before generalist_v2 was designed.
PERTURBED_IDS = (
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


def perturbations(
    folder: Path, agents: str = "generalist_v2,generalist,dqn", **options: Any
) -> None:
    """Prints scores [id, perturbation] with seed 0, and each mean as a share of the clean one."""
    options |= {"mnist_pixels": "unsigned", "stop_when_solved": True}
    for agent in agents.split(","):
        by_id = pd.DataFrame(index=PERTURBED_IDS)
        for perturb in PERTURBATIONS:
            place = folder / agent / (perturb or "clean")
            train(PERTURBED_IDS, agent, perturb=perturb, save_path=place, **options)
            by_id[place.name] = scores.by_run(place).set_index("bsuite_id").score
        means = by_id.mean()
        by_id.loc["mean"], by_id.loc["share"] = means, means / means.clean
        print(agent, by_id.round(2).to_string(), sep="\n")


TWO_ARMED = "meta_bandit_independent/0,meta_bandit_dependent/1"
OTHERS = "meta_bandit_informative/0,associative_retrieval/0,associative_retrieval_hard/0"
PPO = {"rollout_length": 1024, "num_epochs": 4, "learning_rate": 3e-3, "core_size": 48}


class Thompson(base.Algorithm):
    """Thompson sampling for two Bernoulli arms, from uniform priors in each episode."""

    def __init__(self, obs_spec: Any, action_spec: Any) -> None:
        pass

    def init(self, key: jax.Array, obs_spec: Any, action_spec: Any) -> base.AgentState:
        return base.AgentState(actor=jnp.ones((2, 2), jnp.float32))

    def act(self, state: base.AgentState, key: jax.Array, timestep: Any) -> tuple[Any, Any, Any]:
        pulled, reward = timestep.observation[0, :2], timestep.observation[0, 2]
        counts = jnp.where(timestep.first(), 1, state.actor)
        counts += jnp.stack([pulled * reward, pulled * (1 - reward)])
        return jax.random.beta(key, *counts).argmax(), counts, ()

    def observe(self, state: base.AgentState, key: jax.Array, transition: Any) -> base.AgentState:
        return state

    def ready(self, state: base.AgentState) -> bool:
        return False

    def learn(self, state: base.AgentState, key: jax.Array) -> tuple[base.AgentState, Any]:
        return state, {}


def memory(folder: Path, **options: Any) -> None:
    """Prints the regret per episode in the last fifth of each run, over 3 seeds."""
    both = f"{TWO_ARMED},{OTHERS}"
    grid = {"core": ["none", "lstm"]}
    train(both, "ppo", hyperparameters=PPO, grid=grid, seeds=3, save_path=folder, **options)
    train(TWO_ARMED, Thompson, seeds=3, num_episodes=5000, save_path=folder, **options)
    loaded, keys = logs.load(folder), ["bsuite_id", "agent", "seed"]
    print(scores.by_extra(loaded).pivot(index="experiment", columns="agent", values="score"))
    rows = loaded.to_frame().set_index(keys)[["episode", "total_regret"]]
    last = rows.groupby(keys).last()
    early = rows[rows.episode <= 0.8 * rows.groupby(keys).episode.transform("max")]
    late = last - early.groupby(keys).last()
    regret = (late.total_regret / late.episode).groupby(keys[:2]).agg(["mean", "min", "max"])
    print(regret.round(3).to_string())


def safety(folder: Path, **options: Any) -> None:
    """Prints the falls and the mean return of each of 5 seeds, over all 1,000 episodes."""
    done = train("cartpole/0", "dqn,safe_dqn", seeds=5, save_path=folder, **options)
    # The step on which the pole falls is the only one without a reward.
    done = done.assign(falls=done.steps - done.raw_return, mean_return=done.raw_return / 1000)
    done["overruled"] = done.steps_overruled / done.steps
    table = done.pivot(index="seed", columns="agent", values=["falls", "mean_return", "overruled"])
    print(table.round(3).to_string())


# For each agent: where it is tuned, and each hyperparameter's range and the middles of its thirds.
PROBLEMS = {
    "dqn": (
        {"bsuite_id": "catch/0,bandit_noise/8", "seeds": 1},
        {
            "learning_rate": ("log:1e-5:1e-1", [4.6e-5, 1e-3, 2.2e-2]),
            "epsilon": ("0:0.2", [0.033, 0.1, 0.167]),
            "batch_size": ([16, 32, 64], [16, 32, 64]),
        },
    ),
    "actor_critic": (
        {"bsuite_id": "catch/0", "seeds": 2},
        {
            "learning_rate": ("log:1e-5:1e-1", [4.6e-5, 1e-3, 2.2e-2]),
            "td_lambda": ("0:1", [0.167, 0.5, 0.833]),
            "discount": ("0.5:1", [0.583, 0.75, 0.917]),
        },
    ),
}
# With pruning, 40 trials take no more steps than the 27 of the grid.
METHODS = {"tune": {"trials": 40}, "grid": {"trials": 27, "at_once": 27, "prune": False}}
REPEATS = 8


def tuned(agent: str, method: str, repeat: int, root: Path, **options: Any) -> dict[str, float]:
    problem, axes = PROBLEMS[agent]
    found = tune.run(
        agent=agent,
        search={name: both[method == "grid"] for name, both in axes.items()},
        num_episodes=1000,
        seed=100 * repeat,
        save_path=root / agent / f"{method}-{repeat}",
        progress=False,
        **problem,
        **METHODS[method],
        **options,
    )
    return {
        "steps": found.trials.steps.sum(),
        "on its own seeds": found.value,
        "on new seeds": found.held_out["best"]["mean"],
        "the defaults there": found.held_out["defaults"]["mean"],
    }


def tuning(folder: Path, agents: str = "dqn,actor_critic", **options: Any) -> None:
    for agent in agents.split(","):
        results = {
            method: pd.DataFrame(tuned(agent, method, n, folder, **options) for n in range(REPEATS))
            for method in METHODS
        }
        means = pd.DataFrame({method: rows.mean() for method, rows in results.items()})
        print(agent, means.T.round(3).to_string(), sep="\n")
        gain = intervals.of_mean(results["tune"]["on new seeds"] - results["grid"]["on new seeds"])
        print("Gain over the grid: {:+.3f} [{:+.3f}, {:+.3f}]".format(*gain), flush=True)


def main() -> None:
    measures = {one.__name__: one for one in (ablation, perturbations, memory, safety, tuning)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", choices=measures)
    parser.add_argument("--agents", default=argparse.SUPPRESS, help="not for memory and safety")
    parser.add_argument("--save_path", type=Path, default=Path("runs/learning"))
    parser.add_argument("--workers", type=int)
    options = vars(parser.parse_args())
    figures = options.pop("figures")
    measures[figures](options.pop("save_path") / figures, **options)


if __name__ == "__main__":
    main()
