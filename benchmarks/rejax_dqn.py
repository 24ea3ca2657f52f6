"""rejax's DQN with our hyperparameters, for speed.py, which runs it with another interpreter.

For each line on standard input it trains a little, and prints the number of steps.
"""

import sys
import warnings

import gymnax
import jax
import rejax

STEPS = 50


def main(name: str, size: int | None) -> None:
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

    # The loop of its `train`, without the evaluations.
    def train(state: object) -> object:
        return jax.lax.fori_loop(0, STEPS, lambda _, state: algorithm.train_iteration(state), state)

    state = jax.tree.map(jax.numpy.array, algorithm.init_state(jax.random.PRNGKey(0)))
    compiled = jax.jit(train, donate_argnums=0)
    for _ in sys.stdin:
        state = jax.block_until_ready(compiled(state))
        print(STEPS, flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # About dtypes inside gymnax.
    main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None)
