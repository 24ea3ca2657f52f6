"""The figures of the extra experiments and of the safety filter. Both commands resume.

python benchmarks/beyond_bsuite.py memory [--save_path=runs/beyond]
python benchmarks/beyond_bsuite.py safety
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd

from bsuite_zoo.agents import base
from bsuite_zoo.analysis import logs, scores
from bsuite_zoo.experiments import sweep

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


def memory(folder: Path, **options: Any) -> pd.DataFrame:
    """Returns the regret per episode in the last fifth of each run, over 3 seeds."""
    both = f"{TWO_ARMED},{OTHERS}"
    grid = {"core": ["none", "lstm"]}
    sweep.run(both, "ppo", hyperparameters=PPO, grid=grid, seeds=3, save_path=folder, **options)
    sweep.run(TWO_ARMED, Thompson, seeds=3, num_episodes=5000, save_path=folder, **options)
    loaded, keys = logs.load(folder), ["bsuite_id", "agent", "seed"]
    print(scores.by_extra(loaded).pivot(index="experiment", columns="agent", values="score"))
    rows = loaded.to_frame().set_index(keys)[["episode", "total_regret"]]
    last = rows.groupby(keys).last()
    early = rows[rows.episode <= 0.8 * rows.groupby(keys).episode.transform("max")]
    late = last - early.groupby(keys).last()
    return (late.total_regret / late.episode).groupby(keys[:2]).agg(["mean", "min", "max"])


def safety(folder: Path, **options: Any) -> pd.DataFrame:
    """Returns the falls and the mean return of each of 5 seeds, over all 1,000 episodes."""
    done = sweep.run("cartpole/0", "dqn,safe_dqn", seeds=5, save_path=folder, **options)
    # The step on which the pole falls is the only one without a reward.
    done = done.assign(falls=done.steps - done.raw_return, mean_return=done.raw_return / 1000)
    done["overruled"] = done.steps_overruled / done.steps
    return done.pivot(index="seed", columns="agent", values=["falls", "mean_return", "overruled"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", choices=["memory", "safety"])
    parser.add_argument("--save_path", type=Path, default=Path("runs/beyond"))
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    measure = {"memory": memory, "safety": safety}[given.figures]
    print(measure(given.save_path / given.figures, workers=given.workers).round(3).to_string())


if __name__ == "__main__":
    main()
