"""rejax's PPO on Breakout, for own_environments.py, which runs it with another interpreter.

It has our hyperparameters and MinAtar's CNN, but one CNN for the actor and one for the critic. For
each line on standard input it trains on one rollout, and prints the number of steps.
"""

import sys
import warnings

import jax
import rejax
from flax import linen as nn

ROLLOUT = 4096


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


def main(num_envs: int) -> None:
    algorithm = rejax.PPO.create(
        env="Breakout-MinAtar",
        num_envs=num_envs,
        num_steps=ROLLOUT // num_envs,
        num_epochs=8,
        num_minibatches=ROLLOUT // 256,
        learning_rate=1e-3,
    )
    algorithm = algorithm.replace(actor=Actor(3, (), nn.relu), critic=Critic())
    state = jax.tree.map(jax.numpy.array, algorithm.init_state(jax.random.PRNGKey(0)))
    train = jax.jit(algorithm.train_iteration, donate_argnums=0)
    for _ in sys.stdin:
        state = jax.block_until_ready(train(state))
        print(ROLLOUT, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # About dtypes inside gymnax.
    main(int(sys.argv[1]))
