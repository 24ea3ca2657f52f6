"""The mathematics of each option, on tables of values for two one-hot states."""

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

from bsuite_zoo import environments
from bsuite_zoo.agents import dqn, find
from bsuite_zoo.agents.parts.replays import Batch
from bsuite_zoo.experiments import compiled, experiment
from bsuite_zoo.networks.two_hot import Support, widened, with_reach
from bsuite_zoo.replay.steps import Step

pytestmark = pytest.mark.wide

SPECS = specs.Array((2,), np.float32), specs.DiscreteArray(2)
S0, S1 = np.eye(2, dtype=np.float32)
KEY = jax.random.key(0)


def table(name, *shape):
    return lambda x: jnp.tensordot(x, hk.get_parameter(name, (2, *shape), init=jnp.zeros), 1)


def test_sgd_step_alone_widens_the_reach_and_parameters_without_one_are_refused():
    algorithm = find("rainbow").Algorithm(2, hidden_sizes=4, replay_capacity=100)
    state = algorithm.init(KEY, *SPECS).training
    batch = Batch(Step(S0[None], jnp.array([0]), jnp.float32([-6]), jnp.zeros(1), S1[None]), 1.0)
    assert algorithm.support.of(jax.jit(algorithm.sgd_step)(state, batch, KEY)[0].params).reach == 6
    with pytest.raises(ValueError, match="with_reach"):
        algorithm.network.apply(algorithm.network.init(KEY, SPECS[0]), S0[None])


def one_step(network, online, target, batch, weights=1.0, key=KEY, **options):
    """Returns the loss, the errors, and minus the gradient."""
    algorithm = dqn.Algorithm(2, network=network, optimizer=optax.sgd(1.0), discount=0.5, **options)
    online, target = ({"~": {k: jnp.float32(v) for k, v in p.items()}} for p in (online, target))
    if getattr(algorithm, "support", None) and algorithm.support.reach:
        online, target = (widened(with_reach(p), jnp.float32(1e9)) for p in (online, target))
    state = dqn.TrainingState(online, target, algorithm.optimizer.init(online), jnp.int32(0))
    batch = Step(*map(jnp.array, zip(*batch, strict=True)))
    batch = batch._replace(r_t=jnp.float32(batch.r_t), d_t=jnp.float32(batch.d_t))
    state, metrics = algorithm.sgd_step(state, Batch(batch, weights), key)
    errors = metrics["td_errors"]
    return metrics["loss"], errors.tolist(), jax.tree.map(np.subtract, state.params, online)["~"]


def build(network, learning_rate, **options):
    settings = {"batch_size": 1, "epsilon": 0, "rng": hk.PRNGSequence(0), "discount": 0.5}
    settings |= {"replay_capacity": 12, "min_replay_size": 1, "sgd_period": 1}
    settings |= {"target_update_period": 1} | options
    return dqn.DQN(*SPECS, network, optax.sgd(learning_rate), **settings)


def sample(agent, sgd_steps=0):
    state = agent.agent_state()
    state = state._replace(training=state.training._replace(step=jnp.int32(sgd_steps)))
    return agent.algorithm.configure(batch_size=4000).sample(state, KEY)


@pytest.mark.parametrize(("double", "error"), [(False, 1 + 10 / 2), (True, 1 + 6 / 2)])
def test_double_picks_with_the_online_network_and_values_with_the_target(double, error):
    online, target = {"q": [[0, 0], [3, 4]]}, {"q": [[0, 0], [10, 6]]}
    _, errors, step = one_step(table("q", 2), online, target, [(S0, 0, 1, 1, S1)], double=double)
    assert errors == [error]
    assert step["q"].tolist() == [[2 * error, 0], [0, 0]]


def test_dueling_adds_the_value_to_centred_advantages():
    def network(x):
        return table("v")(x), table("a", 2)(x)

    # Q is [4, 6] in state 0 and [4, 0] in state 1.
    params = {"v": [5, 2], "a": [[1, 3], [14, 10]]}
    _, errors, step = one_step(network, params, params, [(S0, 1, 1, 1, S1)], dueling=True)
    assert errors == [1 + 4 / 2 - 6]
    assert step["v"].tolist() == [-6, 0]
    assert step["a"].tolist() == [[3, -3], [0, 0]]


@pytest.mark.parametrize(
    ("squashed_mean", "error", "upper_weight"),
    [
        # The best next action is worth 1.5, so the target is 1.25. The online value is -0.75.
        (False, np.log(2.25) + np.log(1.75), 1.25 / 3),
        # It is worth half of log 4, which is 1 unsquashed. So is the target.
        (True, (0.5 + 0.25) * np.log(4), 0.5),
    ],
)
def test_two_hot_is_the_cross_entropy_to_the_targets_bins(squashed_mean, error, upper_weight):
    """The bins are -3, 0 and 3, which squash to multiples of log 4."""
    online = {"q": np.log([[[1, 1, 1], [0.5, 0.25, 0.25]], np.ones((2, 3))])}
    target = {"q": np.log([np.ones((2, 3)), [[1, 1, 1], [0.125, 0.25, 0.625]]])}
    options = {"two_hot": True, "num_bins": 3, "max_value": 3, "value_unit": 1}
    options["squashed_mean"] = squashed_mean
    loss, errors, step = one_step(
        table("q", 2, 3), online, target, [(S0, 1, 0.5, 1, S1)], **options
    )
    assert loss == pytest.approx(np.log(4))
    assert errors == pytest.approx([error])
    towards = [-0.5, 1 - upper_weight - 0.25, upper_weight - 0.25]
    np.testing.assert_allclose(step["q"][0], [[0, 0, 0], towards], atol=1e-6)


def test_noise_replaces_epsilon_and_is_left_out_of_the_values():
    def actions(**options):
        agent = build(lambda x: table("w", 2)(x) + jnp.arange(2), 0.0, noisy=True, **options)
        assert agent.q_values(S0).tolist() == [0, 1]
        return {agent.select_action(dm_env.restart(S0)) for _ in range(100)}

    assert actions(epsilon=1, initial_noise=1e-3) == {1}
    assert actions(epsilon=0, initial_noise=10) == {0, 1}


def test_the_noise_is_learned_and_the_target_has_its_own():
    params = {"w": np.zeros((2, 2)), "w_sigma": [[1, 0], [0, 0]]}
    _, (error,), step = one_step(
        table("w", 2), params, params, [(S0, 0, 0, 0, S0)], key=KEY, noisy=True
    )
    # The value is sigma times the noise, so the error is minus the noise.
    assert step["w_sigma"][0, 0] == pytest.approx(-2 * error**2)

    params["w"][0, 1] = -99
    _, (bootstrapped,), _ = one_step(
        table("w", 2), params, params, [(S0, 0, 0, 1, S0)], key=KEY, noisy=True
    )
    targets_noise = 2 * (bootstrapped - error)
    assert targets_noise not in (0, pytest.approx(-error))


@pytest.mark.parametrize(("end", "last"), [(dm_env.termination, 0), (dm_env.truncation, 1)])
def test_n_step_transitions_by_hand(end, last):
    agent = build(table("q", 2), 0.0, n_step=3, replay_capacity=4)
    clock = [np.float32([t, 0]) for t in range(9)]
    timesteps = [dm_env.restart(clock[0]), *(dm_env.transition(8.0, x) for x in clock[1:4])]
    following = [dm_env.restart(clock[6]), *(dm_env.transition(99.0, x) for x in clock[7:])]
    for episode in ([*timesteps, end(8.0, clock[4])], following):
        for old, new in itertools.pairwise(episode):
            agent.update(old, 0, new)
    batch, *_ = sample(agent)
    rows = np.stack([batch.o_tm1[:, 0], batch.r_t, 0.5 * batch.d_t, batch.o_t[:, 0]], axis=1)
    assert np.unique(rows, axis=0).tolist() == [
        [0, 8 + 4 + 2, 1 / 8, 3],
        [1, 8 + 4 + 2, last / 8, 4],
        [2, 8 + 4, last / 4, 4],
        [3, 8, last / 2, 4],
    ]


def test_importance_weights_scale_each_squared_error():
    params, batch = {"q": np.zeros((2, 2))}, [(S0, 0, 2, 0, S1), (S1, 1, 4, 0, S1)]
    loss, _, step = one_step(table("q", 2), params, params, batch, jnp.array([1, 0.25]))
    assert loss == (4 + 16 / 4) / 2
    assert step["q"].tolist() == [[2, 0], [0, 1]]


@pytest.mark.parametrize(("sgd_steps", "power"), [(0, 0.4), (50, 0.7), (100, 1), (999, 1)])
def test_priorities_are_powers_of_errors_and_their_weights_anneal(sgd_steps, power):
    agent = build(table("q", 2), 0.0, replay="prioritised", batch_size=64, annealing_steps=100)
    for reward in (1.0, -16.0):  # Nothing is learned, so these are the errors.
        agent.update(dm_env.restart(S0), 0, dm_env.termination(reward, S1))
    batch, weights, _ = sample(agent, sgd_steps)
    assert np.mean(batch.r_t == 1) == pytest.approx(1 / (1 + 4), abs=0.02)
    np.testing.assert_allclose(weights, np.where(batch.r_t == 1, 1, 4.0**-power), rtol=1e-5)


def test_bucketed_replay_keeps_rare_outcomes_and_draws_them_as_often():
    agent = build(table("q", 2), 0.0, replay="bucketed")
    rare = [dm_env.termination(1.0, S1), dm_env.termination(-1.0, S1)]
    for new in rare + [dm_env.transition(0.0, S1)] * 50:
        agent.update(dm_env.restart(S0), 0, new)
    _, counts = np.unique(sample(agent)[0].r_t, return_counts=True)
    np.testing.assert_allclose(counts / 4000, [0.25, 0.5, 0.25], atol=0.03)


def test_rainbow_has_every_option_on():
    values = find("rainbow").Algorithm(2).hyperparameters()
    assert all(values[name] for name in ("double", "dueling", "noisy", "two_hot"))
    assert values["n_step"] > 1
    assert values["replay"] == "prioritised"


@pytest.mark.parametrize(
    "options",
    [
        {"double": True, "noisy": True, "replay": "bucketed", "n_step": 2},
        {"dueling": True, "two_hot": True, "replay": "bucketed"},
        {"two_hot": True, "noisy": True, "n_step": 3},
        {"dueling": True, "double": True, "replay": "prioritised"},
    ],
    ids=lambda options: "+".join(options),
)
def test_options_combine(options, probe):
    environment = probe(lambda s, a: (s * a, 1, "terminate" if s else None))
    agent = dqn.default_agent(*SPECS, discount=0.5, hidden_sizes=16, learning_rate=3e-3, **options)
    experiment.run(agent, environment, 1500)
    assert agent.q_values(S0).max() == pytest.approx(0.5, abs=0.1)
    assert agent.q_values(S1)[1] == pytest.approx(1, abs=0.1)


def by_hand(probabilities, reward, discount, atoms):
    """Algorithm 1 of Bellemare et al. (2017), an atom at a time."""
    projected = np.zeros(len(atoms))
    for chance, atom in zip(probabilities, atoms, strict=True):
        place = (np.clip(reward + discount * atom, atoms[0], atoms[-1]) - atoms[0]) / (
            atoms[1] - atoms[0]
        )
        below = min(int(place), len(atoms) - 2)
        projected[below : below + 2] += chance * np.array([below + 1 - place, place - below])
    return projected


@given(st.integers(0, 99), st.floats(-6, 6), st.sampled_from([0, 0.5, 0.99, 1]))
def test_the_projection_is_that_of_c51(seed, reward, discount):
    probabilities = np.random.default_rng(seed).dirichlet(np.ones(7))
    arguments = (jnp.float32([x]) for x in (probabilities, reward, discount))
    expected = by_hand(probabilities, reward, discount, np.linspace(-3, 3, 7))
    np.testing.assert_allclose(Support(3.0, 7).project(*arguments)[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("double", "target"), [(False, [0, 0.375, 0.625]), (True, [0.125, 0.75, 0.125])]
)
def test_distributional_moves_toward_the_best_actions_shifted_distribution(double, target):
    """On the atoms -2, 0 and 2, a reward of 0.5 + a half of Z lands on -0.5, 0.5 and 1.5."""
    later = np.log([[0.5, 0.5, 1e-30], [1e-30, 0.25, 0.75]])
    online, frozen = {"q": [np.zeros((2, 3)), later[::-1]]}, {"q": [np.zeros((2, 3)), later]}
    options = {"distributional": True, "num_atoms": 3, "v_max": 2, "double": double}
    loss, errors, step = one_step(
        table("q", 2, 3), online, frozen, [(S0, 0, 0.5, 1, S1)], **options
    )
    assert [loss] == errors == pytest.approx([stats.entropy(target, [1 / 3] * 3)])
    assert step["q"][0, 0] == pytest.approx(np.array(target) - 1 / 3, abs=1e-6)
    assert not step["q"][1].any()


def test_rainbow_with_c51_catches_the_ball_in_real_bsuite():
    environment = environments.load("catch/0")
    both = environment.observation_spec(), environment.action_spec()
    agent = find("rainbow").default_agent(*both, distributional=True)
    compiled.run(agent, "catch/0", 1500)
    assert agent.evaluate(environment, 50).mean() > 0.8
