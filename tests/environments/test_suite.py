from unittest import mock

import bsuite
import jax
import numpy as np
import pytest
from bsuite import sweep
from bsuite.utils import datasets

from bsuite_zoo import environments
from bsuite_zoo.environments.tasks import Task


def settings(environment):
    """Returns the classes and attributes of an environment, less those that hold random draws."""
    drawn = {"_rng", "_mapping_rng", "_init_fn", "_context", "_query", "_need_umbrella"}
    own = {name: value for name, value in vars(environment).items() if name not in drawn}
    own.pop("_zoo_task", None)
    if "_env" in own:
        own["_env"] = settings(own["_env"])
    # Ours is a subclass for MNIST, with a constructor that takes the data.
    return next(x for x in type(environment).__mro__ if x.__module__.startswith("bsuite.")), own


def history(environment):
    steps = [environment.step(1) for _ in range(300)]
    return [(step.reward, step.observation.tobytes()) for step in steps]


def test_every_id_is_built_as_bsuite_builds_it(mnist_arrays):
    data = (mnist_arrays[0].view(np.int8), mnist_arrays[1]), None
    with mock.patch.object(datasets, "load_mnist", return_value=data):
        for bsuite_id in sweep.SWEEP:
            ours = environments.load(bsuite_id, mnist_pixels="int8")
            theirs = bsuite.load_from_id(bsuite_id)
            np.testing.assert_equal(settings(ours), settings(theirs), err_msg=bsuite_id)


@pytest.mark.parametrize(
    "bsuite_id",
    [
        *("bandit_noise/0", "cartpole/0", "cartpole_swingup/0", "catch_scale/0", "mnist/0"),
        *("deep_sea_stochastic/0", "memory_len/0", "mountain_car/0", "umbrella_distract/0"),
    ],
)
def test_the_seed_fixes_the_draws(bsuite_id):
    first, again, other = (history(environments.load(bsuite_id, seed)) for seed in (0, 0, 1))
    assert first == again
    assert first != other


def test_no_two_runs_or_purposes_share_a_seed():
    seeds = [
        Task(bsuite_id, seed, None).seed_for(purpose)
        for bsuite_id in sweep.SWEEP
        for seed in range(3)
        for purpose in ("agent", "environment", "reward")
    ]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("cach/3", "catch/3"),
        ("catch", "catch/0"),
        ("catch/20", "catch/19"),
        ("Deep-Sea/5", "deep_sea/5"),
    ],
)
def test_an_unknown_id_names_the_nearest(typed, nearest):
    with pytest.raises(ValueError, match=f"The nearest is '{nearest}'"):
        environments.load(typed)


@pytest.mark.parametrize("ending", ["", "_noise"])
def test_jit_can_tell_twins_apart_but_shares_between_settings(ending):
    def structure(name, index=0):
        return jax.tree.structure(Task.create(f"{name}{ending}/{index}").twin())

    assert structure("catch") != structure("cartpole") != structure("mountain_car")
    assert structure("bandit", 0) == structure("bandit", 19)
