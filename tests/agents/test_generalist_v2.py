import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import environments
from bsuite_zoo.agents import generalist_v2
from bsuite_zoo.agents.generalist_v2 import optimism
from bsuite_zoo.agents.generalist_v2.cells import Cells, Noise
from bsuite_zoo.agents.generalist_v2.inputs import Inputs, Spread, Statistics, dense
from bsuite_zoo.agents.generalist_v2.memory import Memory, Summary
from bsuite_zoo.agents.generalist_v2.network import waves
from bsuite_zoo.environments.tasks import Task
from bsuite_zoo.experiments import compiled, experiment
from bsuite_zoo.replay import stream

pytestmark = pytest.mark.wide


def added(start, *sequences):
    """Returns `start` after its `add` has had each row."""
    return jax.lax.scan(lambda x, row: (x.add(*row), None), start, sequences)[0]


def test_targets_by_hand_with_a_bonus_that_no_ending_earns():
    algorithm = generalist_v2.Algorithm(2, discount=0.5, td_lambda=0.5, action_gap=0.5)
    reward, discount = np.array([[1, 2, 4, 8, 0], [1, 1, 0, 1, 1]], np.float32)[..., None]
    exploring = np.array([0, 0, 1, 0, 0], bool)[:, None]
    rows = stream.Row((), (), reward, discount, np.ones((5, 1), bool), exploring)
    best, bonus = np.float32([[10, 20, 30, 40, 50], [900, 100, 200, 300, 400]])[..., None]
    targets = algorithm.targets(best, best - 6 * exploring, bonus, rows)
    # Step 1 stops before the exploratory step 2, which ends its episode and loses half of its gap.
    second = 2 + 200 + 0.5 * 30
    expected = [1 + 100 + 0.5 * (0.5 * 20 + 0.5 * second), second, 4 - 3, 8 + 400 + 0.5 * 50]
    np.testing.assert_allclose(targets[:, 0], expected)


def test_uncertainty_is_the_relative_mahalanobis_length():
    rng = np.random.default_rng(0)
    features = np.float32(rng.normal(size=(40, 3)) @ [[1, 1, 0], [0, 1, 0], [0, 1, 2]])
    covariance = optimism.next_covariance(jnp.eye(3), features, jnp.int32(0))
    np.testing.assert_allclose(covariance, features.T @ features / 40, rtol=1e-5)
    lengths = np.sqrt([x @ np.linalg.solve(np.float64(covariance), x) for x in features])
    uncertainty = optimism.relative_uncertainty(covariance, features)
    np.testing.assert_allclose(uncertainty, lengths / lengths.mean() - 1, atol=2e-3)


@pytest.mark.parametrize("width", [16, 64, 256])
def test_rows_that_are_all_alike_have_no_bonus(width):
    @jax.vmap
    def uncertainty(row):
        features = jnp.tile(row, (256, 1))
        covariance = optimism.next_covariance(jnp.eye(width), features, jnp.int32(0))
        return optimism.relative_uncertainty(covariance, features)

    rows = np.float32(np.random.default_rng(0).normal(size=(4096 // width, width)).clip(0))
    np.testing.assert_allclose(jax.jit(uncertainty)(rows), 0, atol=0.01)


@pytest.mark.parametrize("width", [64, 512])
def test_one_rare_row_stands_out_however_wide_the_layer(width):
    rare, common = np.float32(np.random.default_rng(0).normal(size=(2, width)).clip(0))
    features = jnp.stack([rare, *[common] * 255])
    covariance = optimism.next_covariance(jnp.eye(width), features, jnp.int32(0))
    # Of independent rows, one that is a share p of the batch has a length of 1 / sqrt(p).
    lengths = 1 / np.sqrt([1 / 256, *[255 / 256] * 255])
    uncertainty = optimism.relative_uncertainty(covariance, features)
    np.testing.assert_allclose(uncertainty, lengths / lengths.mean() - 1, rtol=0.01)


def headroom_of(rewards, episode_length=10**6):
    first = np.arange(len(rewards)) % episode_length == 0
    return added(optimism.Rewards.start(), np.float32(rewards), first).headroom


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize(("reward", "headroom"), [(1, 0), (-2, 2)])
def test_a_steady_cost_leaves_headroom_and_noise_averages_out(reward, headroom, noise):
    rewards = np.float32(np.random.default_rng(0).normal(reward, noise, 20_000))
    assert headroom_of(rewards) == pytest.approx(headroom, abs=0.03)


def test_the_headroom_of_a_cost_stays_when_the_agent_learns_to_avoid_it():
    """Of the three costs, two are followed by another."""
    assert headroom_of([-3, -3, -3, *[0] * 1000]) == pytest.approx(np.sqrt((9 + 9 + 0) / 3))


def test_a_reward_does_not_last_into_the_next_episode_and_so_counts_a_hundredth():
    root_mean_square = np.sqrt((9 + 0 + 9) / 3)
    headroom = headroom_of([-3, 0, -3] * 50, episode_length=3)
    assert headroom == pytest.approx(root_mean_square / 100, rel=1e-4)


def test_weights_decay_with_the_loss_and_less_with_experience():
    algorithm = generalist_v2.Algorithm(2, weight_decay=0.4, memory_weight_decay=0.2)
    params = {name: {"w": 1.0, "b": 1.0} for name in ("observations", "memory", "heads")}
    for loss, steps, expected in [(7, 0, [0.6, 0.6, 1]), (0.5, 10_000, [0.9, 0.8, 1])]:
        layers = algorithm.decayed(params, loss, steps).values()
        assert [layer["w"] for layer in layers] == pytest.approx(expected)
        assert {layer["b"] for layer in layers} == {1}


def test_the_memory_by_hand():
    a, b, c = jnp.eye(3)
    memory = Memory.empty(3, span=8)
    for seen in (c, a):
        memory = memory.write(seen, 0, 0.5)
    memory = memory.cleared_if(True)
    for seen in (a, b, c):
        memory = memory.write(seen, 1, 0.5)
    np.testing.assert_allclose(memory.read(a).trace, (a - 1) / 8 + (b - 1) / 4 + (c - 1) / 2)
    np.testing.assert_array_equal([memory.read(a).recall, memory.read(b).recall], [b, c])
    # Only in the episode before was c followed by a.
    np.testing.assert_array_equal(memory.read(c + 0.1 * b).recall, c)


def test_keys_tell_near_values_apart_and_ignore_coins():
    values, coins = np.arange(39) / 39, np.random.default_rng(0).integers(2, size=(39, 4))
    keys = waves(np.float32(np.c_[values, coins]), 64)
    np.testing.assert_allclose(keys, waves(np.float32(np.c_[values, 0 * coins]), 64), atol=1e-3)
    assert np.triu(np.corrcoef(keys), 1).max() < 0.6


def test_standardising_is_blind_to_each_entrys_gain_and_offset():
    vectors = np.float32(np.random.default_rng(0).uniform(size=(200, 3)))
    changed = np.float32([1, 2, 3]) * vectors + np.float32([5, -5, 0])
    one, other = (added(Spread.start(3), x).standardise(x) for x in (vectors, changed))
    np.testing.assert_allclose(one, other, atol=1e-4)


def test_a_compact_observation_is_encoded_as_its_dense_form():
    spec = Task.create("deep_sea/0").twin().compact().observation_spec()
    places = jax.tree.map(lambda _: jnp.arange(len(spec.possible) + 1.0), spec)
    grids = np.eye(spec.size + 1, spec.size, dtype=np.float32)[[*spec.possible, -1]]
    np.testing.assert_array_equal(jax.vmap(dense)(places), grids)

    rest = Summary(grids, grids, grids), np.zeros(len(grids), bool)
    inputs = Inputs(grids, *rest)
    statistics = added(Statistics.start(jax.tree.map(lambda x: x[0], inputs)), inputs)
    weights = np.float32(np.random.default_rng(0).normal(size=(spec.size, 2)))
    compact, whole = (statistics.encode(Inputs(x, *rest), 1, 1, 1) for x in (places, grids))
    expected = whole.observations @ weights
    rows = list(spec.possible)
    np.testing.assert_allclose(compact.observations @ weights[rows], expected, atol=1e-5)


def test_noise_is_bounded_for_each_entry():
    """The entries are a clock, a cue that lasts for its episode, a coin, and a noisy clock."""
    rng = np.random.default_rng(0)
    clock, cue = np.broadcast_arrays(np.arange(4), rng.integers(2, size=(500, 1)))
    coin, noisy = rng.integers(2, size=clock.shape), rng.normal(clock, 0.01)
    seen = np.float32(np.stack([clock, cue, coin, noisy], axis=-1))
    steps = seen[:, :-1].reshape(-1, 4), seen[:, 1:].reshape(-1, 4), clock[:, :-1].ravel() == 0
    expected = [0, 0, 0.5, 0.02 / np.sqrt(np.pi)]  # The mean gap between two normal draws.
    np.testing.assert_allclose(added(Noise.start(4), *steps).bound, expected, rtol=0.1)


def test_cells_are_those_of_the_leader_algorithm():
    vectors = np.float32(np.random.default_rng(0).uniform(size=(300, 2)))
    tolerance, leaders, expected = np.float32([0.02, 0.2]), [], []
    for vector in vectors:
        near = [n for n, leader in enumerate(leaders) if (abs(leader - vector) <= tolerance).all()]
        expected.append(near[0] if near else len(leaders))
        leaders += [vector] * (not near)

    def sort(cells, vector):
        cell = cells.find(vector, jnp.asarray(tolerance))
        return cells.admit(vector, cell, True), cell

    assert len(leaders) > 64  # More than are compared at a time.
    assert jax.lax.scan(sort, Cells.empty(256, 2), vectors)[1].tolist() == expected
    full, _ = jax.lax.scan(sort, Cells.empty(64, 2), vectors)
    assert (full.taken, full.has_room) == (64, False)


def agent_for(environment, **settings):
    both = environment.observation_spec(), environment.action_spec()
    return generalist_v2.default_agent(*both, **settings)


@pytest.mark.parametrize("change", [{"noise": 0.005}, {"rotate": True, "distractors": 4}], ids=str)
def test_explores_a_real_deep_sea_that_is_perturbed(change):
    """Random play finds the treasure once in 16,384 episodes."""
    plain = environments.load("deep_sea/2")
    perturbed = environments.perturbed(plain, **change)
    experiment.run(agent_for(perturbed), perturbed, 400)
    assert plain.bsuite_info()["denoised_return"] > 50


def test_remembers_any_of_several_bits_in_real_bsuite():
    environment = environments.load("memory_size/4")
    agent = agent_for(environment)
    compiled.run(agent, "memory_size/4", 1500)
    assert agent.evaluate(environment, 50).mean() > 0.8


def test_the_network_learns_real_catch_without_the_table():
    environment = environments.load("catch/0")
    agent = agent_for(environment, table=False)
    compiled.run(agent, "catch/0", 600)
    assert agent.evaluate(environment, 100).mean() > 0.7


@pytest.mark.slow
def test_acts_on_its_values_when_xla_compiles_a_whole_step_as_one_kernel():
    """It does so without the table, and only at full optimisation. Random play loses 960."""
    agent = agent_for(environments.load("catch/0"), table=False)
    assert compiled.run(agent, "catch/0", 600).total_regret.iloc[-1] < 350


class SparseMountainCar:
    """Pays only at the goal, which random play does not reach in an episode's 200 steps."""

    def observation_spec(self):
        return specs.Array((2,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(3)

    def reset(self, key):
        car = jnp.array([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0])
        return (car, jnp.int32(0)), dm_env.TimeStep(0, 0.0, 1.0, car)

    def step(self, state, key, action):
        (x, speed), steps = state
        speed = jnp.clip(speed + 0.001 * (action - 1) - 0.0025 * jnp.cos(3 * x), -0.07, 0.07)
        x = jnp.maximum(x + speed, -1.2)
        car, goal = jnp.array([x, jnp.where(x > -1.2, speed, 0)]), x >= 0.5
        step_type = 1 + (goal | (steps == 199))
        return (car, steps + 1), dm_env.TimeStep(step_type, 1.0 * goal, 1.0 - goal, car)


@pytest.mark.slow
def test_the_bonus_finds_a_goal_before_any_reward_is_seen():
    car = SparseMountainCar()
    with_bonus, without = (
        compiled.run(agent_for(car, bonus_scale=scale), car, 200).total_return.iloc[-1]
        for scale in (20, 0)
    )
    assert with_bonus > 100
    assert without == 0
