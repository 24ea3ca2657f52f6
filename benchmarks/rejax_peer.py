"""rejax's DQN and PPO with our hyperparameters. speed.py runs this with another interpreter.

    python rejax_peer.py dqn GYMNAX_NAME SIZE_OR_0
    python rejax_peer.py ppo NUM_ENVS

For each line on standard input it trains a little, and prints the number of steps.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import gymnax
import jax
import rejax
from flax import linen as nn

DQN_STEPS = 50
ROLLOUT = 4096


def dqn(name: str, size: int) -> None:
    environment, settings = gymnax.make(name, **({"size": size} if size else {}))
    algorithm = rejax.DQN.create(
        env=environment,
        env_params=settings,
        agent_kwargs={"activation": "relu"},
        learning_rate=1e-3,
        gamma=0.99,
        batch_size=32,
        buffer_size=10_000,
        fill_buffer=100,
        target_update_freq=4,
        polyak=0.0,
        eps_start=0.05,
        eps_end=0.05,
        ddqn=False,
    )

    def train(state: Any) -> Any:
        """The loop of its own `train`, without the evaluations."""
        return jax.lax.fori_loop(0, DQN_STEPS, lambda _, x: algorithm.train_iteration(x), state)

    serve(algorithm, train, DQN_STEPS)


class CNN(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        convolved = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(images))
        return nn.relu(nn.Dense(128)(convolved.reshape(len(images), -1)))


class Actor(rejax.networks.DiscretePolicy):
    def setup(self) -> None:
        self.features, self.action_logits = CNN(), nn.Dense(self.action_dim)


class Critic(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        return nn.Dense(1)(CNN()(images))[:, 0]


def ppo(num_envs: int) -> None:
    """Has MinAtar's CNN as ours does, but one for the actor and one for the critic."""
    algorithm = rejax.PPO.create(
        env="Breakout-MinAtar",
        num_envs=num_envs,
        num_steps=ROLLOUT // num_envs,
        num_epochs=8,
        num_minibatches=ROLLOUT // 256,
        learning_rate=1e-3,
    )
    algorithm = algorithm.replace(actor=Actor(3, (), nn.relu), critic=Critic())
    serve(algorithm, algorithm.train_iteration, ROLLOUT)


def serve(algorithm: Any, train: Callable[[Any], Any], steps: int) -> None:
    compiled = jax.jit(train, donate_argnums=0)
    state = jax.tree.map(jax.numpy.array, algorithm.init_state(jax.random.PRNGKey(0)))
    state = compiled(state)  # It compiles again once its state has its final types.
    for _ in sys.stdin:
        state = jax.block_until_ready(compiled(state))
        print(steps, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # About dtypes inside gymnax.
    if sys.argv[1] == "dqn":
        dqn(sys.argv[2], int(sys.argv[3]))
    else:
        ppo(int(sys.argv[2]))
