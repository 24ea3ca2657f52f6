import collections
import dataclasses
import signal

import chex
import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import agents, environments
from bsuite_zoo.agents import base, dqn
from bsuite_zoo.experiments import compiled, sweep

ACTIONS = specs.DiscreteArray(4)
SCALAR = specs.Array((), np.float64)
Pair = collections.namedtuple("Pair", "left right")


class Echo:
    """An algorithm that is no pytree. Its training state is a record of what it was given."""

    def init(self, key, obs_spec, action_spec):
        observation = jax.tree.map(lambda spec: jnp.zeros(spec.shape, spec.dtype), obs_spec)
        seen = {"observation": observation, "scalars": jnp.zeros(4), "updates": 0}
        return base.AgentState(seen, actor=(key, jnp.bfloat16(0)))

    def act(self, state, key, timestep):
        own_key, count = state.actor
        own_key, drawn = jax.random.split(own_key)
        return jax.random.randint(drawn, (), 0, 4), (own_key, count + 1), count + 1

    def observe(self, state, key, transition):
        old, action, new, count = transition
        seen = {
            "observation": new.observation,
            "scalars": jnp.array([old.discount, action, new.reward, count], jnp.float32),
            "updates": state.training["updates"] + 1,
        }
        return state._replace(training=seen)

    def ready(self, state):
        return True

    def learn(self, state, key):
        return state, {"loss": state.training["scalars"][2], "no error if NaN": jnp.nan}


ECHO = Echo()


def test_the_algorithm_gets_the_transition_and_the_extras():
    agent, first = agents.AlgorithmAgent(ECHO, SCALAR, ACTIONS), dm_env.restart(0.0)
    agent.select_action(first)
    agent.select_action(first)
    agent.update(first, np.int64(3), dm_env.termination(0.5, 7.0))
    assert agent.state["scalars"].tolist() == [1, 3, 0.5, 2]
    assert agent.state["observation"] == 7


def test_nested_observations_are_copied_whole_and_survive_saving(tmp_path):
    spec = collections.OrderedDict(
        pixels=specs.Array((100, 100), np.uint8),
        more=[Pair(specs.DiscreteArray(2**30, int), specs.Array((2,), bool)), (SCALAR,)],
    )
    pixels = np.full((100, 100), 200)
    step = dm_env.restart({"pixels": pixels, "more": [(2**30 - 1, [True, False]), [0.25]]})
    agent = agents.AlgorithmAgent(ECHO, spec, ACTIONS)
    agent.update(step, 0, step)
    pixels[:] = 0
    agent.save(tmp_path)
    loaded = agents.load(tmp_path, algorithm=ECHO)

    seen = loaded.state["observation"]
    assert (seen["pixels"] == 200).all()
    assert (seen["more"][0].left, seen["more"][1][0]) == (2**30 - 1, 0.25)
    assert seen["more"][0].right.tolist() == [True, False]
    assert [loaded.act(step) for _ in range(20)] == [agent.act(step) for _ in range(20)]


def test_the_default_network_takes_nested_observations():
    spec = {"cue": specs.DiscreteArray(2), "blank": specs.Array((2, 2), np.float64)}
    agent = dqn.default_agent(spec, specs.BoundedArray((), int, 0, 1), hidden_sizes=16)
    steps = [dm_env.restart({"cue": cue, "blank": np.ones((2, 2))}) for cue in range(2)]
    for cue, action in [(0, 0), (0, 1), (1, 0), (1, 1)] * 400:
        agent.update(steps[cue], action, dm_env.termination(cue == action, steps[0].observation))
    assert [agent.q_values(step.observation).argmax() for step in steps] == [0, 1]


@pytest.mark.parametrize("loss", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_is_reported(loss):
    class Diverging(Echo):
        def learn(self, state, key):
            return state, {"loss": jnp.float32(loss)}

    agent, first = agents.AlgorithmAgent(Diverging(), SCALAR, ACTIONS), dm_env.restart(0.0)
    agent.update(first, 0, dm_env.termination(1.0, 0.0))
    with pytest.raises(FloatingPointError, match="NaN or infinite at step 1"):
        agent.select_action(first)
    assert not np.isfinite(agent.losses["loss"])


def test_a_refused_call_loses_nothing():
    agent, good = agents.AlgorithmAgent(ECHO, SCALAR, ACTIONS), dm_env.restart(0.0)
    bad = dm_env.restart(np.zeros(3))
    agent.update(good, 0, good)
    with pytest.raises(ValueError, match=r"shape \(3,\), but must be of shape \(\)"):
        agent.select_action(bad)
    with pytest.raises(ValueError, match=r"shape \(3,\), but must be of shape \(\)"):
        agent.update(good, 0, bad)
    for action in (4, -1, 0.5):
        with pytest.raises(ValueError, match="action must be from 0 to 3"):
            agent.update(good, action, good)
    agent.select_action(good)
    assert agent.state["updates"] == 1


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timer signals")
def test_an_interrupt_at_any_moment_leaves_the_agent_usable():
    agent, step = dqn.default_agent(SCALAR, ACTIONS), dm_env.restart(0.0)
    agent.select_action(step)

    def run_until_interrupted(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
        for _ in range(10_000):
            agent.update(step, agent.select_action(step), step)

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for seconds in np.linspace(0.002, 0.004, 40):
            with pytest.raises(KeyboardInterrupt):
                run_until_interrupted(seconds)
            assert agent.select_action(step) in range(4)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((object(), SCALAR, ACTIONS), "lacks init, act, observe, ready, learn"),
        ((ECHO, SCALAR, specs.BoundedArray((), float, 0, 1)), "needs discrete actions"),
        ((ECHO, specs.StringArray(()), ACTIONS), "must be a numeric specs.Array"),
        ((ECHO, SCALAR, ACTIONS, -1), "seed must be"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        agents.AlgorithmAgent(*arguments)


def test_state_that_changes_type_is_refused_not_rounded():
    class Drifting(Echo):
        def observe(self, state, key, transition):
            return state._replace(training=state.training | {"updates": jnp.float32(0.5)})

    with pytest.raises(ValueError, match="must keep its shapes and dtypes"):
        agents.AlgorithmAgent(Drifting(), SCALAR, ACTIONS).select_action(dm_env.restart(0.0))


def test_dataclasses_with_like_fields_never_share_a_compilation():
    """JAX calls their structures equal, and then only the luck of a hash keeps them apart."""

    def algorithm():
        fields = [("rate", float, 0.5)]
        return jax.tree_util.register_dataclass(
            dataclasses.make_dataclass("A", fields, bases=(Echo,))
        )()

    one, other = algorithm(), algorithm()
    first, again, second = (
        agents.AlgorithmAgent(x, SCALAR, ACTIONS).stepper.bundle.layout
        for x in (one, type(one)(0.1), other)
    )
    assert first is again
    assert first is not second


def test_training_does_not_consume_an_array_that_the_user_still_holds():
    holder = dataclasses.make_dataclass("A", [("table", jax.Array)], bases=(Echo,))
    table, env = jnp.arange(3.0), environments.load("bandit/0")
    algorithm = jax.tree_util.register_dataclass(holder)(table)
    agent = agents.AlgorithmAgent(algorithm, env.observation_spec(), specs.DiscreteArray(11))
    compiled.run(agent, "bandit/0", 2)
    assert table.tolist() == [0, 1, 2]


@pytest.mark.wide
def test_the_compiled_loop_teaches_the_same_whether_or_not_the_state_is_packed():
    loose, packed = (sweep.build("catch/0", "dqn")[0] for _ in range(2))
    packed.stepper.pack()
    logs = [compiled.run(agent, "catch/0", 30) for agent in (loose, packed)]
    assert loose.stepper.sgd_steps > 100
    assert logs[0].equals(logs[1])
    chex.assert_trees_all_close(loose.state, packed.state, atol=1e-6)
