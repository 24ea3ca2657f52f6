"""From values to an action."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bsuite_zoo.agents.parts.policies import epsilon_greedy


@pytest.mark.parametrize(
    ("values", "epsilon", "chances"),
    [([1, 1, 0], 0.3, [0.45, 0.45, 0.1]), ([-2, -1, -3], 0.06, [0.02, 0.96, 0.02])],
)
def test_epsilon_greedy_breaks_ties_evenly(values, epsilon, chances):
    keys = jax.random.split(jax.random.key(0), 20_000)
    actions = jax.vmap(lambda key: epsilon_greedy(key, jnp.array(values), epsilon))(keys)
    assert stats.chisquare(np.bincount(actions), 20_000 * np.array(chances)).pvalue > 1e-3


def test_the_greedy_action_is_the_best_that_is_allowed():
    generator, keys = np.random.default_rng(0), jax.random.split(jax.random.key(0), 500)
    values = np.float32(
        generator.normal(size=(500, 5)) * 10.0 ** generator.integers(-9, 9, (500, 1))
    )
    masks = generator.random((500, 5)) < 0.5
    masks[:, 3] |= ~masks.any(axis=1)
    actions = jax.vmap(epsilon_greedy)(keys, values, np.zeros(500), {"action_mask": masks})
    np.testing.assert_array_equal(actions, np.where(masks, values, -np.inf).argmax(axis=1))


@pytest.mark.parametrize("value", [np.nan, -np.inf, -3e38])
def test_no_value_is_so_bad_that_a_forbidden_action_wins(value):
    observation = {"action_mask": np.array([False, True, False])}
    assert epsilon_greedy(jax.random.key(0), jnp.array([1, value, 1]), 0.0, observation) == 1


def test_values_are_read_once_as_xla_may_round_them_differently_for_each_use():
    program = jax.make_jaxpr(epsilon_greedy)(jax.random.key(0), jnp.zeros(3), 0.1).jaxpr
    values = program.invars[1]
    for _ in program.eqns:
        (use,) = (step for step in program.eqns if any(x is values for x in step.invars))
        if use.outvars[0].aval.shape == ():
            break
        (values,) = use.outvars
    assert program.outvars[0] in use.outvars
