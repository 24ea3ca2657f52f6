import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import environments
from bsuite_zoo.agents import generalist
from bsuite_zoo.agents.generalist.network import Inputs
from bsuite_zoo.agents.parts import summaries
from bsuite_zoo.agents.parts.arbiter import Arbiter
from bsuite_zoo.agents.parts.tables import Table, Visit
from bsuite_zoo.environments.tasks import Task
from bsuite_zoo.experiments import experiment
from bsuite_zoo.replay import stream

pytestmark = pytest.mark.wide

SCALAR = jax.ShapeDtypeStruct((), np.float32)


def test_targets_by_hand_across_an_ending_and_an_exploratory_action():
    algorithm = generalist.Algorithm(2).configure(discount=0.5, td_lambda=0.5, action_gap=0.5)
    reward, discount = np.array([[1, 2, 4, 8, 0], [1, 1, 0, 1, 1]], np.float32)[..., None]
    exploring = np.array([0, 0, 1, 0, 0], bool)[:, None]
    rows = stream.Row((), (), reward, discount, np.ones((5, 1), bool), exploring)
    best = np.float32([10, 20, 30, 40, 50])[:, None]
    targets = algorithm.targets(best, best - 6 * exploring, rows)
    # Step 1 stops before the exploratory step 2, which ends its episode and loses half of its gap.
    expected = [1 + 0.5 * (0.5 * 20 + 0.5 * 17), 2 + 0.5 * 30, 4 - 3, 8 + 0.5 * 50]
    np.testing.assert_allclose(targets[:, 0], expected)


def test_a_new_unit_changes_no_value():
    algorithm = generalist.Algorithm(2).configure(learning_rate=1e-12)
    state = algorithm.init(jax.random.key(0), SCALAR, None).training
    state = state._replace(params=jax.tree.map(lambda x: x + 0.1, state.params))
    ones = jnp.ones((3, 2))
    inputs = Inputs(ones, ones[..., None], ones > 0)
    rows = stream.Row(inputs, jnp.int32(ones), 1000 * ones, 0 * ones, ones > 0, ones < 0)
    new, _ = algorithm.sgd_step(state, rows, jax.random.key(0))
    assert new.unit == pytest.approx(1000, rel=1e-3)
    seen, same_moments = jax.tree.map(lambda x: x[0], inputs), state._replace(unit=new.unit)
    before = algorithm.q_values(state.params, state, seen)
    np.testing.assert_allclose(
        algorithm.q_values(new.params, same_moments, seen), before, rtol=1e-5
    )


@pytest.mark.parametrize("capacity", [7, 200])
def test_every_replayed_step_is_followed_by_what_it_bootstraps_from(capacity):
    rng, ring, add = (
        np.random.default_rng(0),
        stream.init(SCALAR, (), capacity),
        jax.jit(stream.add),
    )
    here, cut_short, sample = 0, False, jax.jit(stream.sample, static_argnums=(2, 3))
    for step in range(60):
        ending = rng.choice(["none", "terminated", "truncated"])
        ring = add(
            ring, stream.Row(here, 0, step, ending != "terminated", True, ()), here + 1, cut_short
        )
        here, cut_short = here + (1 if ending == "none" else 100), ending == "truncated"
        rows = jax.device_get(sample(ring, jax.random.key(step), 64, 4))
        bootstraps = (rows.acted & (rows.discount > 0))[:-1]
        assert (np.diff(rows.inputs, axis=0)[bootstraps] == 1).all()
        assert step in rows.reward[:-1][rows.acted[:-1]]


def absorbed(steps, **settings):
    algorithm = generalist.Algorithm(2).configure(**settings)
    table, absorb = Table.empty(algorithm.table_size, 2), jax.jit(algorithm.planner.absorb)
    for here, action, reward, there in steps:
        visit = np.uint32(here), action, np.float32(reward), np.float32(there > 0), np.uint32(there)
        table, _ = absorb(table, Visit(*visit, None))
    return algorithm, table


def test_the_tables_outlook_by_hand():
    """From 1, action 0 led to 2 three times and to 3 once. 3 has an untried action."""
    steps = [(2, 0, 4, 0), (2, 0, 8, 0), (2, 1, 0, 0), (3, 0, 2, 0)]
    steps += [(1, 0, 1, there) for there in (2, 3, 2, 2)]
    algorithm, table = absorbed(steps, table_discount=0.5, prior_spread=0.25)
    outlook, tried = algorithm.planner.action_outlooks(table, table.fingerprints.tolist().index(1))
    assert tried.tolist() == [True, False]
    assert outlook.value[0] == pytest.approx(1 + 0.5 * (0.75 * 6 + 0.25 * 2))
    prior = (0.25 * 8) ** 2
    later = 0.75 * (8 + prior) / 2**2 + 0.25 * prior
    assert outlook.variance[0] == pytest.approx(prior / 4**2 + 0.5**2 * later)
    assert outlook.frontier.tolist() == pytest.approx([0.95 * 0.25, 1])


def test_a_full_table_forgets_its_least_visited_observation():
    steps = [(n, 0, n, 0) for n in (*range(1, 9), *range(1, 8), 9)]
    algorithm, table = absorbed(steps, table_size=8)
    asked = [algorithm.planner.preferences(table, np.uint32(n), None, True) for n in (7, 8, 9)]
    values, known = np.array([(values[0], known) for values, known in asked]).T
    assert (known.tolist(), values[[0, 2]].tolist()) == ([True, False, True], [7, 9])


@pytest.mark.parametrize(
    ("returns", "novelty", "has_room", "share"),
    [
        ((0, 1), (1, 1), True, 0),  # Nothing repeats.
        ((0, 1), (0, 0), True, 1),
        ((1, 0), (0, 0), True, 0),
        ((1, 0), (0, 0.1), True, 0.9),  # The table is discovering.
        ((1, 0), (0, 0.1), False, 0),
        ((1, 0), (0.1, 0.1), True, 0),
    ],
)
def test_the_arbiter(returns, novelty, has_room, share):
    arbiter, record = Arbiter.start(), jax.jit(Arbiter.record)
    for turn in np.arange(800) % 2:
        arbiter = record(arbiter, turn == 1, np.float32(returns[turn]), np.float32(novelty[turn]))
    picks = jax.vmap(arbiter.picks_table, (0, None))(
        jax.random.split(jax.random.key(0), 1000), has_room
    )
    assert float(picks.mean()) == pytest.approx(share, abs=0.03)


def test_the_arbiter_counts_only_the_episodes_that_are_due():
    arbiter = Arbiter.start()
    for by_table, is_due in [(False, True), (True, False), (True, True)]:
        arbiter = arbiter.record(jnp.bool(by_table), jnp.float32(1), jnp.float32(0), is_due)
    faded = 1 - 1 / 20.1  # The network's one episode, by the time of the table's.
    assert arbiter.table_share == pytest.approx(1 / (1 + faded))


def test_summaries_tell_deep_seas_cells_apart_and_agree_with_their_compact_form():
    twin = Task.create("deep_sea/20").twin().compact()
    spec = twin.observation_spec()
    places = jax.tree.map(lambda _: jnp.arange(len(spec.possible) + 1.0), spec)
    grids = np.eye(spec.size + 1, spec.size, dtype=np.float32)[[*spec.possible, -1]]
    summarise = jax.vmap(lambda x: (summaries.fingerprint(x), summaries.folded(x, 64)))
    np.testing.assert_equal(*jax.device_get([summarise(places), summarise(grids)]))
    assert len(np.unique(summarise(grids)[0])) == len(grids)


class Shuffled(dm_env.Environment):
    """An id with its observation's entries shuffled and shifted, and its rewards scaled."""

    def __init__(self, bsuite_id):
        self.inner = environments.load(bsuite_id)
        self.order = np.random.default_rng(0).permutation(
            np.prod(self.inner.observation_spec().shape)
        )

    def show(self, step):
        observation = np.float32(step.observation.ravel()[self.order] + 0.5)
        return step._replace(observation=observation, reward=step.reward and 50 * step.reward)

    def reset(self):
        return self.show(self.inner.reset())

    def step(self, action):
        return self.show(self.inner.step(action))

    def observation_spec(self):
        return specs.Array(self.order.shape, np.float32)

    def action_spec(self):
        return self.inner.action_spec()


@pytest.mark.parametrize(("bsuite_id", "episodes"), [("deep_sea/2", 200), ("memory_len/7", 500)])
def test_explores_and_remembers_in_real_bsuite_changed(bsuite_id, episodes):
    environment = Shuffled(bsuite_id)
    agent = generalist.default_agent(environment.observation_spec(), environment.action_spec())
    experiment.run(agent, environment, episodes)
    assert agent.evaluate(environment, 20).min() > 49
