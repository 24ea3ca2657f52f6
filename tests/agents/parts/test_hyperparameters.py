from typing import ClassVar, Optional

import jax
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo.agents import find
from bsuite_zoo.formats import revisions

REPLAY = {"learning_rate": 1e-3, "discount": 0.99, "replay_capacity": 10_000}
REPLAY |= {"sgd_period": 1, "target_update_period": 4}
DEFAULTS = {
    "dqn": REPLAY
    | {"hidden_sizes": (64, 64), "batch_size": 32, "min_replay_size": 100, "epsilon": 0.05},
    "boot_dqn": REPLAY
    | {"hidden_sizes": (50, 50), "batch_size": 128, "min_replay_size": 128, "epsilon": 0}
    | {"num_ensemble": 20, "prior_scale": 5, "mask_prob": 1, "noise_scale": 0},
    "actor_critic": {"hidden_sizes": (64, 64), "learning_rate": 3e-3, "sequence_length": 32}
    | {"discount": 0.99, "td_lambda": 0.9, "entropy_cost": 0},
    "random": {},
}
DQN = find("dqn").Algorithm(2)


@pytest.mark.parametrize("name", DEFAULTS)
def test_defaults(name):
    """Options that came later default to what a record without them is taken to mean."""
    assert find(name).Algorithm(2).hyperparameters() == revisions.completed(name, DEFAULTS[name])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("learning_rate", bad) for bad in (0, -1, np.nan, np.inf, "0.1", None, [0.1])],
        *[("discount", bad) for bad in (1.01, -0.1, True)],
        *[("batch_size", bad) for bad in (0, 2.5, 2**31, np.inf)],
        *[("hidden_sizes", bad) for bad in ((), (64, 0), (1.5,), "64", [[1, 2]])],
    ],
)
def test_a_value_out_of_range_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, not "):
        DQN.configure(**{name: value})


def test_values_become_plain_python():
    values = DQN.configure(
        replay_capacity=1e3, hidden_sizes=np.int64(8), epsilon=np.float32(1)
    ).hyperparameters()
    chosen = [values[name] for name in ("replay_capacity", "hidden_sizes", "epsilon")]
    assert repr(chosen) == "[1000, (8,), 1.0]"


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(ValueError, match="The nearest is 'learning_rate'"):
        DQN.configure(learning_rat=1)


def test_rates_share_a_compilation_and_shapes_do_not():
    structure = jax.tree.structure
    assert structure(DQN) == structure(DQN.configure(learning_rate=0.5, discount=0.1, epsilon=1))
    assert structure(DQN) != structure(DQN.configure(batch_size=4))


class Mine(find("dqn").Algorithm):
    tau: float = 1
    depth: int = 2
    shared: "bool" = False
    discount = 0.5
    constant: ClassVar = 3
    step_cost: float = 2


def test_plain_annotations_declare_hyperparameters_and_assignments_change_defaults():
    values = Mine(2, depth=3).hyperparameters()
    assert values == DQN.hyperparameters() | {
        "discount": 0.5,
        "tau": 1,
        "depth": 3,
        "shared": False,
    }
    assert jax.tree.structure(Mine(2)) == jax.tree.structure(Mine(2, tau=0.1))
    assert jax.tree.structure(Mine(2)) != jax.tree.structure(Mine(2, depth=3))
    for name, bad in {"tau": "big", "depth": 0.5, "shared": 2}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            Mine(2, **{name: bad})


@pytest.mark.parametrize("annotation", [float | None, Optional[float], "float | None"])  # noqa: UP045
def test_a_hyperparameter_may_be_optional(annotation):
    made = type("Made", (Mine,), {"__annotations__": {"alpha": annotation}, "alpha": None})
    assert [made(2, **x).hyperparameters()["alpha"] for x in ({}, {"alpha": 2})] == [None, 2]
    with pytest.raises(ValueError, match="alpha must be"):
        made(2, alpha="big")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"hiden_sizes": [8]}, "nearest hyperparameter is 'hidden_sizes'"),
        ({"learning_rat": 0.1}, "nearest hyperparameter is 'learning_rate'"),
        ({"__annotations__": {"epsilom": float}, "epsilom": 0.1}, "is 'epsilon'"),
        ({"__annotations__": {"sizes": list[int]}, "sizes": [1]}, r"annotated list\[int\]"),
    ],
)
def test_a_line_that_would_have_no_effect_is_refused(body, message):
    with pytest.raises(ValueError, match=message):
        type("Made", (Mine,), body)


@pytest.mark.parametrize("name", ["double_dqn", "dueling_dqn", "noisy_dqn", "rainbow"])
def test_a_preset_takes_a_subclass(name):
    made = type("Made", (find(name).Algorithm,), {"hidden_sizes": 3, "replay_capacity": 100})
    both = specs.Array((2,), np.float32), specs.DiscreteArray(2)
    assert type(find(name).default_agent(*both, algorithm=made).algorithm) is made


def test_a_bad_default_is_refused_and_an_algorithm_never_changes():
    with pytest.raises(ValueError, match="discount must be a number from 0 to 1, not 2"):
        type("Bad", (Mine,), {"discount": 2})
    with pytest.raises(AttributeError, match=r"configure\(epsilon=\.\.\.\)"):
        DQN.epsilon = 0.5


def test_own_code_puts_hyperparameters_out_of_use():
    algorithm = DQN.configure(network=len)
    assert DQN.hyperparameters().keys() - algorithm.hyperparameters().keys() == {"hidden_sizes"}
    with pytest.raises(ValueError, match="hidden_sizes has no effect with your own network"):
        algorithm.configure(hidden_sizes=4)
