import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from bsuite.baselines.jax import dqn as their_dqn
from dm_env import specs

from bsuite_zoo.agents import dqn
from bsuite_zoo.agents.parts.replays import Batch
from bsuite_zoo.replay.steps import Step

SPECS = specs.Array((2,), np.float32), specs.DiscreteArray(2)
S0, S1 = np.eye(2, dtype=np.float32)


def table(observations):
    """Q[state, action], for one-hot states."""
    return observations @ hk.get_parameter("q", (2, 2), init=jnp.zeros)


def params(rows):
    return {"~": {"q": jnp.array(rows, jnp.float32)}}


def arguments(**changes):
    return {
        "network": table,
        "optimizer": optax.sgd(0.25),
        "batch_size": 1,
        "epsilon": 0.0,
        "rng": hk.PRNGSequence(0),
        "discount": 0.5,
        "replay_capacity": 10,
        "min_replay_size": 1,
        "sgd_period": 1,
        "target_update_period": 1,
    } | changes


def test_loss_and_gradient_by_hand():
    algorithm = dqn.Algorithm(2, discount=0.5, network=table, optimizer=optax.sgd(1.0))
    online, target = params([[1, 2], [3, 4]]), params([[10, 0], [-2, 6]])
    state = dqn.TrainingState(online, target, algorithm.optimizer.init(online), jnp.int32(0))
    batch = Step(
        o_tm1=jnp.array([S0, S1]),
        a_tm1=jnp.array([1, 0]),
        r_t=jnp.array([1.0, -1.0]),
        d_t=jnp.array([1.0, 0.0]),
        o_t=jnp.array([S1, S0]),
    )
    state, metrics = algorithm.sgd_step(state, Batch(batch), jax.random.key(0))
    # The errors are 1 + 6 / 2 - 2 = 2 and -1 - 3 = -4. Each has the gradient -2 * error / 2.
    assert metrics["td_errors"].tolist() == [2, -4]
    assert metrics["loss"] == (4 + 16) / 2
    assert state.params["~"]["q"].tolist() == [[1, 2 + 2], [3 - 4, 4]]
    assert state.target_params["~"]["q"].tolist() == [[10, 0], [-2, 6]]


def test_learning_and_target_copies_follow_their_periods():
    agent = dqn.DQN(*SPECS, **arguments(min_replay_size=3, sgd_period=2, target_update_period=2))
    online, target = [], []
    for _ in range(8):
        agent.update(dm_env.restart(S0), 0, dm_env.termination(8.0, S1))
        online.append(agent.q_values(S0)[0])
        target.append(agent.state.target_params["~"]["q"][0, 0])
    # Each SGD step halves the error.
    assert online == [0, 0, 0, 4, 4, 6, 6, 7]
    assert target == [0, 0, 0, 0, 0, 6, 6, 6]


def test_the_same_arguments_and_experience_give_bsuites_values():
    """With a replay of one transition, sampling leaves nothing to chance."""
    changes = {"replay_capacity": 1, "optimizer": optax.adam(0.1), "target_update_period": 4}
    ours, theirs = (cls(*SPECS, **arguments(**changes)) for cls in (dqn.DQN, their_dqn.DQN))
    rng = np.random.default_rng(0)
    for _ in range(50):
        old, new = (dm_env.transition(rng.normal(), rng.random(2, np.float32)) for _ in range(2))
        action, new = rng.integers(2), new._replace(discount=float(rng.integers(2)))
        ours.update(old, action, new)
        theirs.update(old, action, new)
    np.testing.assert_allclose(ours.state.params["~"]["q"], theirs._state.params["~"]["q"], 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"network": lambda x: hk.Linear(3)(x)}, r"must return shape \(1, 2\), not \(1, 3\)"),
        ({"network": hk.transform(table)}, "network must be a Haiku function"),
        ({"optimizer": optax.adam}, "optimizer must be"),
        ({"rng": 0}, "rng must be a haiku.PRNGSequence"),
        ({"min_replay_size": 11}, "learning would never start"),
    ],
)
def test_bad_arguments_are_explained(changes, message):
    with pytest.raises(ValueError, match=message):
        dqn.DQN(*SPECS, **arguments(**changes))
