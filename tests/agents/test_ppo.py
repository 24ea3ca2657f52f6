"""PPO's mathematics, on tables of logits and values for three one-hot states."""

import itertools

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bsuite_zoo.agents import ppo
from bsuite_zoo.agents.base import Transition
from bsuite_zoo.agents.parts import minibatches
from bsuite_zoo.experiments import compiled
from bsuite_zoo.replay.rollouts import Rows

pytestmark = pytest.mark.wide

SPECS = specs.Array((3,), np.float32), specs.DiscreteArray(2)
STATES = np.eye(3, dtype=np.float32)
KEY = jax.random.key(0)
PLAIN = {"standardise_advantages": False, "scale_values": False, "rollout_length": 12}


def tables(observations):
    logits = observations @ hk.get_parameter("logits", (3, 2), init=jnp.zeros)
    return logits, observations @ hk.get_parameter("values", (3,), init=jnp.zeros)


BASE = ppo.Algorithm(2, network=tables, optimizer=optax.sgd(1.0), **PLAIN)
observe, prepare = jax.jit(ppo.Algorithm.observe), jax.jit(ppo.Algorithm.prepare)


def start(algorithm, values=(0, 0, 0), logits=((0, 0),) * 3):
    state = algorithm.init(KEY, *SPECS)
    params = {"~": {"logits": jnp.float32(logits), "values": jnp.float32(values)}}
    return state._replace(training=state.training._replace(params=params))


def play(algorithm, state, episodes):
    """An episode is its states, its rewards, and the function that makes its last timestep."""
    for states, rewards, end in episodes:
        makers = [dm_env.transition] * (len(rewards) - 1) + [end]
        later = [f(r, STATES[s]) for f, r, s in zip(makers, rewards, states[1:], strict=True)]
        first = dm_env.TimeStep(0, 0.0, 1.0, STATES[states[0]])
        for old, new in itertools.pairwise([first, *later]):
            old, new = (t._replace(step_type=int(t.step_type)) for t in (old, new))
            state = observe(algorithm, state, KEY, Transition(old, 0, new))
    return state


def one_row(algorithm, logits, value, advantage, old_value=0.0, target=0.0, mask=True):
    """Returns the metrics and the step for action 0, which had a probability of one half."""
    training = start(algorithm, [value, 0, 0], [logits, [0, 0], [0, 0]]).training
    real = (0, False, mask, 0, np.log(0.5), old_value, advantage, target)
    masked = (0, False, False, 1, -99.0, 99.0, 99.0, -99.0)
    states, first, masks, actions, *rest = map(jnp.array, zip(real, masked, strict=True))
    batch = ppo.Batch(Rows(STATES[states], first, (), masks, actions), *rest)
    after, metrics = algorithm.sgd_step(training, batch, KEY)
    step = jax.tree.map(np.subtract, after.params, training.params)["~"]
    return metrics, step["logits"][0], step["values"][0]


def test_gae_by_hand_across_a_termination_a_truncation_and_an_open_end():
    algorithm = BASE.configure(discount=0.5, gae_lambda=0.5)
    episodes = [
        ([0, 1, 2], [1.0, 3.0], dm_env.termination),
        ([0, 1, 2], [1.0, 3.0], dm_env.truncation),
        ([1, 2], [8.0], dm_env.transition),
    ]
    state = play(algorithm, start(algorithm, values=[1, 2, 4]), episodes)
    batch = prepare(algorithm, state.training, state.buffer)
    # The residuals are 1 + 2/2 - 1, then 3 - 2 or 3 + 4/2 - 2, and at last 8 + 4/2 - 2.
    assert batch.advantages.tolist() == [1 + 1 / 4, 1, 0, 1 + 3 / 4, 3, 0, 8, 0, 0, 0, 0, 0]
    assert batch.returns[batch.rows.mask].tolist() == [2.25, 3, 2.75, 5, 10]


@given(seed=st.integers(0, 999))
def test_gae_is_the_textbook_sum_and_ignores_the_rollout_before(seed):
    rng, algorithm = np.random.default_rng(seed), BASE.configure(rollout_episodes=2)
    values, episodes = rng.normal(size=3), []
    for length in (5, 5, *rng.integers(1, 5, size=2)):
        end = (dm_env.termination, dm_env.truncation)[rng.integers(2)]
        episodes.append((rng.integers(3, size=length + 1), rng.normal(size=length).tolist(), end))
    state = play(algorithm, start(algorithm, values), episodes)
    assert algorithm.ready(state)

    expected = []
    for states, rewards, end in episodes[2:]:
        following = values[states[1:]]
        following[-1] *= end is dm_env.truncation
        deltas = rewards + 0.99 * following - values[states[:-1]]
        decay = (0.99 * 0.95) ** np.arange(len(deltas))
        expected += [deltas[t:] @ decay[: len(deltas) - t] for t in range(len(deltas))]
    batch = prepare(algorithm, state.training, state.buffer)
    np.testing.assert_allclose(batch.advantages[batch.rows.mask], expected, atol=1e-5)

    standard = prepare(algorithm.configure(standardise_advantages=True), *state[::2]).advantages
    expected = (expected - np.mean(expected)) / np.std(expected)
    np.testing.assert_allclose(standard[batch.rows.mask], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("probability", "advantage", "objective", "moves"),
    [
        (0.55, 2, 1.1 * 2, True),
        (0.75, 2, 1.2 * 2, False),
        (0.75, -2, 1.5 * -2, True),
        (0.25, -2, 0.8 * -2, False),
        (0.25, 2, 0.5 * 2, True),
    ],
)
def test_the_ratio_is_clipped_only_where_it_gains(probability, advantage, objective, moves):
    logits, ratio = np.log([probability, 1 - probability]), 2 * probability
    metrics, step, _ = one_row(BASE.configure(entropy_cost=0), logits, 0, advantage)
    assert metrics["actor_loss"] == pytest.approx(-objective)
    assert metrics["clip_fraction"] == (probability != 0.55)
    assert metrics["approx_kl"] == pytest.approx(ratio - 1 - np.log(ratio), abs=1e-6)
    assert step[0] == pytest.approx(moves * advantage * ratio * (1 - probability), abs=1e-6)


def test_the_entropy_bonus_evens_out_the_policy():
    metrics, step, _ = one_row(BASE.configure(entropy_cost=0.5), np.log([0.75, 0.25]), 0, 0)
    assert metrics["entropy"] == pytest.approx(np.log(4) - 0.75 * np.log(3))
    assert metrics["loss"] == pytest.approx(-0.5 * metrics["entropy"])
    assert step == pytest.approx(0.5 * 0.75 * 0.25 * np.log(3) * np.array([-1, 1]))


@pytest.mark.parametrize(
    ("clip_value", "value", "loss", "step"),
    [(False, 2, 1, 1), (True, 2, 1.8**2, 0), (True, 1.1, 1.9**2, 1.9), (True, 0, 9, 3)],
)
def test_the_clipped_value_loss_takes_the_worse_error(clip_value, value, loss, step):
    algorithm = BASE.configure(clip_value=clip_value)
    metrics, _, moved = one_row(algorithm, [0, 0], value, 0, old_value=1.0, target=3.0)
    assert (metrics["critic_loss"], moved) == pytest.approx((loss, step))


def test_a_new_unit_is_no_change_of_the_critic():
    """The unit goes from 1 to 10, so the output 0.5 is to go to 1. Its step is not clipped."""
    options = {"scale_values": True, "num_epochs": 1, "value_cost": 0.25}
    for output, target in ((0.5, 10.0), (0.5, -10.0), (-3.0, 0.1)):
        for clip_value in (False, True):
            algorithm = BASE.configure(clip_value=clip_value, **options)
            episode = [0, 1], [target], dm_env.termination
            state, _ = algorithm.learn(
                play(algorithm, start(algorithm, (output, 0, 0)), [episode]), KEY
            )
            halfway = (output + np.sign(target)) / 2
            assert state.training.params["~"]["values"][0] == pytest.approx(halfway, rel=1e-4)


def test_an_empty_mask_gives_zeros():
    metrics, logits, value = one_row(BASE, [1, 2], 3, 4, mask=False)
    assert {*map(float, metrics.values()), *logits, value} == {0}

    algorithm = ppo.Algorithm(2).configure(rollout_length=4, hidden_sizes=4)
    state, metrics = jax.jit(algorithm.learn)(algorithm.init(KEY, *SPECS), KEY)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))


def test_every_epoch_passes_over_every_minibatch():
    """Each SGD step halves the gap to the return of 1. Three steps make two minibatches."""
    algorithm = BASE.configure(num_epochs=3, minibatch_size=2, value_cost=0.25)
    state = play(algorithm, start(algorithm), [([0, 1], [1.0], dm_env.termination)] * 3)
    state, _ = algorithm.learn(state, KEY)
    assert state.training.params["~"]["values"].tolist() == [1 - 0.5**6, 0, 0]


@jax.jit
def deal(key, mask, memories):
    """Returns the rows [3, 4] that each SGD step of an epoch gets, with -1 for masked ones."""

    def note(state, batch, key):
        dealt, steps = state
        rows = jnp.where(batch.rows.mask, batch.rows.actions, -1)[:4]  # It is traced on all 11 too.
        return (dealt.at[steps].set(rows), steps + 1), {}

    batch = ppo.Batch(Rows((), mask, memories, mask, actions=jnp.arange(11)), (), (), (), ())
    (dealt, steps), _ = minibatches.run_epochs(note, (jnp.full((3, 4), -1), 0), batch, key, 1, 4)
    return dealt, steps


@pytest.mark.parametrize("memories", [(), np.zeros(11)], ids=["shuffled", "in order"])
@given(mask=st.lists(st.booleans(), min_size=11, max_size=11), seed=st.integers(0, 99))
def test_each_row_is_dealt_once(memories, mask, seed):
    dealt, steps = jax.device_get(deal(jax.random.key(seed), np.array(mask), memories))
    real = [batch[batch >= 0] for batch in dealt[:steps]]
    assert sorted(itertools.chain(*real)) == np.flatnonzero(mask).tolist()
    assert all(map(len, real)) or not any(mask)
    if len(memories):  # Each row keeps its distance from the others, so the memory can unroll.
        assert all(len(set((batch - np.arange(4))[batch >= 0])) <= 1 for batch in dealt)
    else:
        assert np.ptp([len(batch) for batch in real]) <= 1


def test_each_two_rows_are_as_likely_as_any_to_share_a_minibatch():
    mask = np.arange(40) % 4 > 0
    keys = jax.random.split(KEY, 4000)
    _, dealt = jax.vmap(lambda key: minibatches.shuffled(key, jnp.array(mask), 10))(keys)
    member = np.any(
        np.array(dealt)[:, :3, :, None] == np.flatnonzero(mask), axis=2
    )  # [4000, 3, 30]
    together = np.einsum("kbi,kbj->ij", member / 4000, member)[np.triu_indices(30, 1)]
    np.testing.assert_allclose(member.mean(axis=0), 1 / 3, atol=0.03)
    np.testing.assert_allclose(together, 9 / 29, atol=0.03)


@pytest.mark.parametrize(("limit", "share"), [(None, 1), (3.1, 1), (0.6, 0.2)])
def test_a_gradient_over_the_limit_shrinks_to_it(limit, share):
    """The advantage of 4 gives the logits ±2, and the error of 1 gives the value 1: a norm of 3."""
    algorithm = BASE.configure(entropy_cost=0, max_gradient_norm=limit)
    _, logits, value = one_row(algorithm, [0, 0], 0, 4, target=1)
    np.testing.assert_allclose([*logits, value], share * np.array([2, -2, 1]), rtol=1e-5)


def test_the_scale_of_rewards_makes_no_difference():
    def trained(scale):
        agent = ppo.default_agent(*SPECS, rollout_length=8, hidden_sizes=8, num_epochs=2)
        for _ in range(20):
            action = agent.select_action(dm_env.restart(STATES[0]))
            agent.update(
                dm_env.restart(STATES[0]), action, dm_env.termination(scale * action, STATES[1])
            )
        return agent.policy(STATES[0], first=True)[1], agent.value(STATES[0], first=True) / scale

    assert trained(1.0)[0] > 0.5
    assert trained(1e-3) == pytest.approx(trained(1e3), rel=1e-3)


def test_it_logs_the_means_over_an_update_of_what_shows_its_size():
    """Two epochs on one step with advantage 1. The first moves the logits to (0.5, -0.5)."""
    algorithm = BASE.configure(num_epochs=2, entropy_cost=0, value_cost=0)
    state = play(algorithm, start(algorithm), [([0, 1], [1.0], dm_env.termination)])
    _, metrics = algorithm.learn(state, KEY)
    chance = 1 / (1 + np.exp(-1))
    ratio, entropy = 2 * chance, stats.entropy([chance, 1 - chance])
    assert metrics["approx_kl"] == pytest.approx((0 + ratio - 1 - np.log(ratio)) / 2, rel=1e-5)
    assert metrics["clip_fraction"] == (0 + 1) / 2
    assert metrics["entropy"] == pytest.approx((np.log(2) + entropy) / 2)


def test_its_updates_on_catch_are_of_a_sound_size():
    agent = ppo.default_agent(specs.Array((10, 5), np.float32), specs.DiscreteArray(3))
    compiled.run(agent, "catch/0", 200)
    assert 0 < agent.losses["approx_kl"] < 0.1
    assert 0 < agent.losses["clip_fraction"] < 0.5
    assert 0.5 < agent.losses["entropy"] < np.log(3)
