"""Agents with a memory: the learner must recompute the very states that the actor had."""

import itertools

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs
from scipy.special import expit

from bsuite_zoo import agents, environments
from bsuite_zoo.agents import actor_critic_rnn, ppo
from bsuite_zoo.agents.base import Transition
from bsuite_zoo.experiments import compiled
from bsuite_zoo.networks.cores import CORES

SPECS = specs.Array((3,), np.float32), specs.DiscreteArray(2)
KEY = jax.random.key(0)
INITIAL = hk.LSTMState(jnp.full((1, 4), 0.5), jnp.full((1, 4), -0.5))


def own_network(observations, state):
    hidden, state = hk.LSTM(4)(hk.Flatten()(observations), state)
    return (hk.Linear(2)(hidden), hk.Linear(1)(hidden)[:, 0]), state


def own_agent(**changes):
    arguments = {"network": own_network, "initial_rnn_state": INITIAL, "optimizer": optax.sgd(0.1)}
    arguments |= {"rng": hk.PRNGSequence(0), "sequence_length": 4, "discount": 0.9} | changes
    return actor_critic_rnn.ActorCriticRNN(*SPECS, **arguments, td_lambda=0.9)


def experience():
    """Episodes shorter and longer than a window, one that fills it, and one that is abandoned."""
    rng = np.random.default_rng(0)
    for length, last in [(2, 2), (9, 2), (4, 2), (3, 1), (1, 2), (7, 2), (6, 2)]:
        kinds = [0, *[1] * (length - 1), last]
        steps = [dm_env.TimeStep(k, 0.0, 1.0, rng.normal(size=3).astype("f")) for k in kinds]
        yield from itertools.pairwise(steps)


@pytest.mark.wide
@pytest.mark.parametrize("core", [*CORES, "own"])
@pytest.mark.parametrize("module", [actor_critic_rnn, ppo], ids=["actor_critic_rnn", "ppo"])
def test_learner_and_actor_see_the_same_states(module, core):
    algorithm = module.Algorithm(2)
    if core == "own":
        algorithm = algorithm.configure(network=own_network, initial_rnn_state=INITIAL)
    else:
        algorithm = algorithm.configure(core=core, core_size=4, hidden_sizes=4)
    algorithm = algorithm.configure(**{"rollout_length" if module is ppo else "sequence_length": 4})
    state = algorithm.init(KEY, *SPECS)
    params = jax.tree.map(lambda x: jax.random.normal(KEY, x.shape), state.training.params)
    state = state._replace(training=state.training._replace(params=params))

    @jax.jit
    def step(state, old, new):
        action, after, before = algorithm.act(state, KEY, old)
        value = algorithm.state_value(state, old)
        transition = Transition(old, action, new, before)
        return algorithm.observe(state._replace(actor=after), KEY, transition), value

    @jax.jit
    def recompute(state):
        """Returns the learner's values, and which of them belong to steps."""
        if module is not ppo:
            _, values, _ = algorithm.unroll(params, state.buffer.observations, state.buffer.memory)
            return values, jnp.arange(5) < state.buffer.length
        batch = algorithm.prepare(state.training, state.buffer)
        halves = [jax.tree.map(lambda x, i=i: x[i : i + 2], batch.rows) for i in (0, 2)]
        each = [algorithm.unroll(state.training, h.observations, h.first, h.memory) for h in halves]
        return jnp.hstack([values for _, values, _ in each]), batch.rows.mask

    acted, compared = [], 0
    for old, new in experience():
        state, value = step(state, old, new)
        acted.append(value)
        if algorithm.ready(state):
            values, mask = recompute(state)
            np.testing.assert_allclose(values[mask], acted[-mask.sum() :], atol=1e-5)
            compared += mask.sum()
    assert compared >= 25


def test_memory_carries_within_an_episode_and_resets_at_its_start():
    algorithm = actor_critic_rnn.Algorithm(2, network=own_network, initial_rnn_state=INITIAL)
    state, observation = algorithm.init(KEY, *SPECS), jnp.ones(3)
    hidden = []
    for kind in (0, 1, 0):
        _, after, _ = algorithm.act(state, KEY, dm_env.TimeStep(kind, 0.0, 1.0, observation))
        state = state._replace(actor=after)
        hidden.append(after.hidden.tolist())
    assert hidden[0] == hidden[2] != hidden[1]


@pytest.mark.parametrize("core", CORES)
def test_a_step_of_each_core_by_hand(core):
    """With two units the biases towards keeping are 0 and log 199."""
    rng, bias = np.random.default_rng(0), np.log([1, 199])
    hidden, cell = rng.normal(size=(2, 2))

    def function():
        return CORES[core](2, name="core")(jnp.ones(1), (hidden, cell)[: CORES[core].num_states])[0]

    pure = hk.without_apply_rng(hk.transform(function))
    params = pure.init(KEY)
    x, h = (
        params["core/gates"]["w"].reshape(-1, 2),
        (hidden @ params["core"]["recurrence"]).reshape(-1, 2),
    )
    keep = expit(x[0] + h[0] + bias)
    if core == "lstm":
        new_cell = keep * cell + expit(x[1] + h[1] - bias / 2) * np.tanh(x[3] + h[3])
        expected = expit(x[2] + h[2]) * np.tanh(new_cell)
    else:
        expected = keep * hidden + (1 - keep) * np.tanh(x[2] + expit(x[1] + h[1]) * h[2])
    np.testing.assert_allclose(pure.apply(params), expected, atol=1e-5)


def test_the_default_window_spans_the_longest_memory_task():
    environment = environments.load("memory_len/22")
    steps, timestep = 0, environment.reset()
    while not timestep.last():
        steps, timestep = steps + 1, environment.step(0)
    assert 100 < steps <= actor_critic_rnn.Algorithm.sequence_length


@pytest.mark.wide
@pytest.mark.parametrize(
    ("module", "core", "recalls"),
    [(actor_critic_rnn, "lstm", True), (ppo, "gru", True), (ppo, "none", False)],
)
def test_only_a_core_recalls_the_cue(module, core, recalls):
    environment = environments.load("memory_len/3")
    agent = module.default_agent(environment.observation_spec(), SPECS[1], core=core)
    compiled.run(agent, "memory_len/3", 1500)
    assert (agent.evaluate(environment, 40).mean() > 0.9) == recalls


def test_an_own_network_is_loaded_with_its_initial_state(tmp_path):
    agent = own_agent()
    agent.save(tmp_path)
    own = {"network": own_network, "optimizer": optax.sgd(0.1)}
    with pytest.raises(ValueError, match=r"initial_rnn_state=\.\.\."):
        agents.load(tmp_path, **own)
    loaded = agents.load(tmp_path, **own, initial_rnn_state=INITIAL)
    assert loaded.value(np.ones(3)) == agent.value(np.ones(3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial_rnn_state": None}, "initial_rnn_state must be"),
        ({"network": lambda x, state: (own_network(x, state)[0], ())}, "must return"),
    ],
)
def test_a_misfit_state_is_explained(changes, message):
    with pytest.raises(ValueError, match=message):
        own_agent(**changes)
