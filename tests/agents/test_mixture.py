import chex
import dm_env
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import agents, environments
from bsuite_zoo.agents import AlgorithmAgent, actor_critic_rnn, base, dqn, mixture, random
from bsuite_zoo.experiments import compiled, experiment

pytestmark = pytest.mark.wide

SPECS = specs.Array((1,), np.float32), specs.DiscreteArray(3)
SEEN = np.ones(1, np.float32)


class Always(base.Algorithm):
    """Takes one action. Its state counts its SGD steps, its calls of `act` and what it sees."""

    def __init__(self, action, off_policy=False):
        self.action, self.off_policy = action, off_policy

    def init(self, key, obs_spec, action_spec):
        return base.AgentState(np.int32(0), np.int32(0), np.zeros(3, np.int32))

    def act(self, state, key, timestep):
        return self.action, state.actor + 1, ()

    def observe(self, state, key, transition):
        return state._replace(buffer=state.buffer.at[transition.action].add(1))

    def ready(self, state):
        return True

    def learn(self, state, key):
        return state._replace(training=state.training + 1), {}


def mixed(**settings):
    members = [AlgorithmAgent(Always(action, action == 0), *SPECS) for action in range(3)]
    return mixture.Mixture(*SPECS, agents=members, **settings)


def play(agent, episodes, length=4, named_by_action=True):
    actions = np.zeros((episodes, length), int)
    for episode, t in np.ndindex(actions.shape):
        old = dm_env.transition(0.0, SEEN) if t else dm_env.restart(SEEN)
        actions[episode, t] = agent.select_action(old)
        assert not named_by_action or agent.last_member == actions[episode, t]
        new = (dm_env.termination if t == length - 1 else dm_env.transition)(0.0, SEEN)
        agent.update(old, actions[episode, t], new)
    return actions


def test_a_member_is_drawn_by_weight_for_a_whole_episode():
    agent = mixed(weights=(3, 1, 0))
    actions = play(agent, 400)
    assert (actions == actions[:, :1]).all()
    counts = np.bincount(actions.ravel(), minlength=3)
    np.testing.assert_allclose(counts / 1600, [0.75, 0.25, 0], atol=0.06)
    assert counts[2] == 0
    assert agent.inspect("log_columns") == {f"steps_by_member_{i}": n for i, n in enumerate(counts)}

    state = agent.agent_state()
    assert list(state.actor.actors) == [1600] * 3
    assert list(state.training) == [1600, counts[1], 0]
    np.testing.assert_array_equal(state.buffer.buffers, [counts, [0, counts[1], 0], [0, 0, 0]])


def test_per_step_only_off_policy_members_learn(recwarn):
    mixed(per="step")
    assert "on-policy never learns" in str(recwarn.pop(UserWarning).message)
    agent = mixed(per="step")
    actions = play(agent, 300)
    assert (actions[:, 1:] != actions[:, :-1]).mean() == pytest.approx(2 / 3, abs=0.05)
    assert list(agent.state) == [1200, 0, 0]


def test_members_start_as_copies_and_one_that_never_acts_keeps_its_memory_current(tmp_path):
    environment = environments.load("catch/0")
    both = environment.observation_spec(), environment.action_spec()
    recurrent = actor_critic_rnn.default_agent(*both, core_size=4, sequence_length=3)
    experiment.run(recurrent, environment, 2)
    members = [random.default_agent(*both), recurrent]
    agent, trained = mixture.Mixture(*both, agents=members, weights=(1, 0)), recurrent.state
    timestep = environment.reset()
    for _ in range(5):
        recurrent.select_action(timestep)
        timestep = environment.step(agent.select_action(timestep))
    memories = agent.agent_state().actor.actors[1], recurrent.agent_state().actor
    chex.assert_trees_all_close(*memories, atol=1e-6)
    chex.assert_trees_all_equal(agent.state[1], trained)
    agent.save(tmp_path)
    chex.assert_trees_all_equal(agents.load(tmp_path, agents=members).state, agent.state)


def test_dqn_learns_a_bandit_from_a_random_members_steps_and_the_log_counts_them():
    environment = environments.load("bandit/0")
    both = environment.observation_spec(), environment.action_spec()
    agent = mixture.default_agent(*both, members="random, dqn", weights=(1, 0))
    last = compiled.run(agent, "bandit/0", 1500).iloc[-1]
    assert (last.steps_by_member_0, last.steps_by_member_1) == (1500, 0)
    values = dqn.Algorithm(11).network.apply_one(agent.state[1].params, np.ones((1, 1), np.float32))
    payments = [environment.reset() and environment.step(arm).reward for arm in range(11)]
    np.testing.assert_allclose(values, payments, atol=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"weights": weights}, "weights must be")
            for weights in ((1, -1), (0, 0), (1, np.nan), (1, np.inf), "even", ("1", "2"), (), None)
        ),
        ({"weights": (1, 1, 1)}, "2 members need 2 weights"),
        ({"members": "dqn,pop"}, "nearest is 'ppo'"),
        ({"members": "dqn,shooting"}, "Member 1 needs more"),
        ({"members": "safe_dqn"}, "Member 0 needs more"),
        ({"per": "day"}, "episode or step"),
        ({"agents": []}, "at least one agent"),
        ({"agents": ["dqn"]}, "built on a base.Algorithm"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        mixture.Mixture(*SPECS, **settings)


def test_the_generalist_stores_only_the_episodes_that_it_played(tiny):
    members = [agents.generalist.default_agent(*SPECS, **tiny("generalist"))]
    agent = mixture.Mixture(*SPECS, agents=[*members, AlgorithmAgent(Always(0), *SPECS)])
    play(agent, 12, named_by_action=False)
    state = agent.agent_state()
    assert 0 < state.actor.steps[0] == state.buffer.buffers[0].replay.items.acted.sum() < 12 * 4
