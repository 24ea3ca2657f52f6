"""Shooting and tree search on problems that are small enough to solve by hand."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import agents, environments
from bsuite_zoo.agents import actor_critic, alphazero, dqn, shooting
from bsuite_zoo.agents.parts.search import Node
from bsuite_zoo.environments.simulators import Simulator
from bsuite_zoo.environments.twins.base import Outcome, Twin
from bsuite_zoo.experiments import experiment

pytestmark = pytest.mark.wide

END = -1


class Table(Twin):
    """Starts in state 0. The observation is the state's number."""

    rewards: jax.Array  # [state, action]
    successors: jax.Array

    def observation_spec(self):
        return specs.Array((1,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(self.rewards.shape[1])

    def start(self, draws):
        return jnp.int32(0), jnp.zeros(1)

    def advance(self, state, draws, action):
        after = self.successors[state, action]
        return Outcome(after, after[None], self.rewards[state, action], after == END)


def table(*rows):
    """Each state's row has a (reward, successor) for each action."""
    entries = np.array(rows)
    return Table(jnp.float32(entries[..., 0]), jnp.int32(entries[..., 1]))


# Action 0 pays 1 now, and action 1 pays 4 two steps later.
DELAYED = table([(1, END), (0, 1)], [(0, 2), (0, 2)], [(4, END), (4, END)])
# The dearer first step is the cheaper way: -3 against -1 - 5.
COSTS = table([(-1, 1), (-3, END)], [(-5, 2), (-5, 2)], [(0, END), (0, END)])
# After action 1, good play earns 3 and random play (3 - 5) / 2.
CLIFF = table([(1, END), (0, 1)], [(-5, END), (3, END)], [(0, END), (0, END)])


def plans(twin, count=1, functions=None, **settings):
    algorithm = shooting.Algorithm(twin.action_spec(), **functions or {}, **settings)
    state, (world, timestep) = algorithm.init(None, None, None), twin.reset(None)
    keys = jax.random.split(jax.random.key(0), count)
    plan = jax.vmap(lambda key: algorithm.plan(state, key, timestep, Simulator(twin, world)))
    actions, actors, _ = jax.device_get(jax.jit(plan)(keys))
    return actions, actors.plan


@pytest.mark.parametrize(
    ("twin", "settings", "qualities"),
    [
        (DELAYED, {}, [1, 4]),
        (DELAYED, {"discount": 0.25}, [1, 0.25]),
        (DELAYED, {"max_depth": 2}, [1, 0]),
        (COSTS, {}, [-6, -3]),
        (CLIFF, {"aggregate": "max"}, [1, 3]),
    ],
)
def test_shooting_finds_the_returns(twin, settings, qualities):
    (action,), plan = plans(twin, **settings)
    np.testing.assert_allclose(plan.qualities, [qualities])
    assert (action, plan.value[0]) == (np.argmax(qualities), max(qualities))
    assert plan.histogram.tolist() == [[64, 64]]
    assert plan.entropy == pytest.approx(math.log(2))


def test_the_mean_is_the_value_of_random_play():
    (action,), plan = plans(CLIFF, num_rollouts=4000)
    assert action == 0
    assert plan.qualities[0] == pytest.approx([1, -1], abs=0.3)  # The standard error is 0.09.


def test_an_untried_action_has_no_value_and_is_not_taken():
    actions, plan = plans(table([(-3, END), (-2, END), (-1, END)]), 60, num_rollouts=2)
    assert (np.sort(plan.histogram) == [0, 1, 1]).all()
    np.testing.assert_array_equal(plan.qualities, np.where(plan.histogram, [-3, -2, -1], np.nan))
    np.testing.assert_array_equal(actions, np.where(plan.histogram[:, 2], 2, 1))
    assert set(plan.histogram.argmin(axis=1)) == {0, 1, 2}


def test_ties_are_broken_at_random():
    actions, _ = plans(table([(1, END), (0, END), (1, END)]), 400, num_rollouts=3)
    assert np.bincount(actions) == pytest.approx([200, 0, 200], abs=35)


def test_a_value_ends_the_rollouts_that_are_cut_off_and_no_others():
    functions = {"value_fn": lambda observation: 10 * observation[0]}
    _, plan = plans(DELAYED, functions=functions, max_depth=2, discount=0.5)
    assert plan.qualities.tolist() == [[1, 0.5**2 * 20]]


def test_rollouts_follow_a_given_agent_and_end_with_its_value():
    def network(x):
        return jnp.tile(jnp.array([-99.0, 0]), (len(x), 1)), 7 * x[:, 0]

    algorithm = actor_critic.Algorithm(2, network=network)
    guide = agents.AlgorithmAgent(algorithm, CLIFF.observation_spec(), CLIFF.action_spec())
    _, plan = plans(CLIFF, functions={"rollout_agent": guide})
    assert (plan.qualities.tolist(), plan.entropy[0]) == ([[1, 3]], 0)
    _, plan = plans(CLIFF, functions={"rollout_agent": guide}, max_depth=1, bootstrap=True)
    assert plan.qualities.tolist() == [[1, 7]]


@pytest.mark.parametrize("search", ["gumbel", "puct"])
def test_search_finds_the_best_action(search):
    settings = alphazero.Algorithm(2, search=search, num_simulations=400).tree_search

    @jax.jit
    def best(twin, discount):
        def expand(state, key, action):
            outcome = twin.advance(state, twin.draw_step(key), action)
            node = Node(outcome.state, jnp.zeros(2), jnp.float32(0))
            return outcome.reward, discount * outcome.timestep.discount, node

        root = Node(jnp.int32(0), jnp.zeros(2), jnp.float32(0))
        return settings.act(jax.random.key(0), root, expand, greedy=True)

    cases = [(DELAYED, 1.0, 1), (DELAYED, 0.25, 0), (COSTS, 1.0, 1), (COSTS, 0.25, 0)]
    for twin, discount, expected in [*cases, (CLIFF, 1.0, 1)]:
        action, policy = best(twin, discount)
        assert action == policy.argmax() == expected
        assert policy.sum() == pytest.approx(1)


def test_gumbel_search_takes_up_an_action_that_the_prior_has_dropped():
    def expand(state, key, action):
        return jnp.float32(action), jnp.float32(0), Node(state, jnp.zeros(2), jnp.float32(0))

    root = Node(jnp.int32(0), jnp.array([0, -100.0]), jnp.float32(0))
    _, policy = alphazero.Algorithm(2).tree_search.act(
        jax.random.key(0), root, expand, greedy=False
    )
    assert policy[1] > 0.9


def build(module, environment, **settings):
    specs = environment.observation_spec(), environment.action_spec()
    return module.default_agent(*specs, **settings)


@pytest.mark.parametrize("bsuite_id", ["memory_len/2", "mnist/0"])
def test_a_planner_sees_what_is_hidden_and_leaves_the_episode_alone(bsuite_id):
    planned, replayed = environments.load(bsuite_id), environments.load(bsuite_id)
    agent = build(shooting, planned, num_rollouts=10)
    agent.attach(planned)
    for _ in range(10):
        timestep, _ = planned.reset(), replayed.reset()
        while not timestep.last():
            action = agent.select_action(timestep)
            timestep = planned.step(action)
            np.testing.assert_equal(timestep, replayed.step(action))
        assert timestep.reward == agent.last_plan.value == 1
    assert planned.bsuite_info() == replayed.bsuite_info()


@pytest.mark.parametrize("module", [shooting, alphazero])
def test_a_planner_refuses_an_environment_without_a_twin(module, probe):
    environment = probe(lambda s, a: (0, 0, "terminate"))
    agent = build(module, environment)
    with pytest.raises(ValueError, match=r"this Probe has none.*muzero"):
        experiment.run(agent, environment, 1)
    with pytest.raises(ValueError, match="has none"):
        agent.evaluate(environment)
    with pytest.raises(ValueError, match=r"attach\(environment\)"):
        agent.select_action(environment.reset())
    with pytest.raises(ValueError, match="was built for"):
        agent.attach(environments.load("catch/0"))


def test_a_rollout_agent_is_checked_and_is_needed_to_load(tmp_path):
    catch = environments.load("catch/0")
    with pytest.raises(ValueError, match="bootstrap needs a rollout_agent"):
        build(shooting, catch, bootstrap=True)
    with pytest.raises(ValueError, match="cannot act inside"):
        build(shooting, catch, rollout_agent=build(shooting, catch))
    with pytest.raises(ValueError, match=r"and 3 actions, but the agent was built for .* and 11"):
        build(shooting, catch, rollout_agent=build(dqn, environments.load("bandit/0")))
    guide = build(dqn, catch)
    build(shooting, catch, rollout_agent=guide, bootstrap=True).save(tmp_path)
    with pytest.raises(ValueError, match="rollout_agent="):
        agents.load(tmp_path)
    assert agents.load(tmp_path, rollout_agent=guide).last_plan.histogram.sum() == 0
