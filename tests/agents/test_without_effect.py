"""A hyperparameter that changes nothing gets a warning, and no other does."""

import warnings

import jax
import numpy as np
import pytest
from dm_env import TimeStep, specs
from jax.interpreters import partial_eval

from bsuite_zoo import agents
from bsuite_zoo.agents.runtime import driver
from bsuite_zoo.agents.runtime.registry import AGENTS
from bsuite_zoo.cli.main import main
from bsuite_zoo.environments.simulators import Simulator
from bsuite_zoo.environments.twins.catch import Catch

SPECS = specs.Array((2,), np.float32), specs.DiscreteArray(2)


def test_the_command_warns_once_even_of_a_default_value(capsys, tmp_path):
    flags = ["--set=epsilon=0.05", "--set=num_bins=5", "--seeds=2", f"--save_path={tmp_path}"]
    with warnings.catch_warnings(action="default"):
        main(["run", "--agent=noisy_dqn", "--dry_run", *flags])
    assert capsys.readouterr().err.splitlines() == [
        "Warning: epsilon has no effect with noisy.",
        "Warning: num_bins has no effect without two_hot.",
    ]


def test_an_agent_warns_when_it_is_built(tiny):
    with pytest.warns(UserWarning, match="initial_noise has no effect without noisy"):
        agents.dqn.default_agent(*SPECS, **tiny("dqn"), initial_noise=0.1)


@pytest.mark.parametrize("name", AGENTS)
def test_the_defaults_warn_of_nothing(name):
    with warnings.catch_warnings(action="error"):
        agents.find(name).Algorithm(2).warn_if_without_effect()


def unused_rates(algorithm):
    """Returns the traced hyperparameters that nothing in a step depends on."""
    names = [name for name, field in algorithm.declared().items() if field.traced]
    names = [name for name in names if getattr(algorithm, name) is not None]

    def step(rates, key):
        traced, twin = jax.tree.unflatten(jax.tree.structure(algorithm), rates), Catch()
        both = twin.observation_spec(), twin.action_spec()
        carry, _ = driver.init(traced, driver.root_key(0), *both)
        state, first = twin.reset(key)
        carry, action = driver.act(traced, carry, first, Simulator(twin, state))
        outcome = TimeStep(1, *twin.step(state, key, action)[1][1:])
        return driver.learn(traced, driver.observe(traced, carry, first, action, outcome, False))

    jaxpr = jax.make_jaxpr(step)(jax.tree.leaves(algorithm), jax.random.key(0)).jaxpr
    _, used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    return {name for name, is_used in zip(names, used[:-1], strict=True) if not is_used}, names


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in AGENTS if not name.endswith(("double_dqn", "dueling_dqn"))),
        ("rainbow", {"distributional": True}),
        ("generalist", {"table": False}),
        ("generalist_v2", {"table": False}),
        ("muzero", {"search": "puct", "decoder": True}),
    ],
    ids=str,
)
def test_an_agent_names_just_the_rates_that_its_program_does_not_use(name, settings, tiny):
    algorithm = agents.find(name).Algorithm(3, **tiny(name), **settings)
    unused, rates = unused_rates(algorithm)
    assert unused == {x for _, idle in algorithm.without_effect() for x in idle if x in rates}
