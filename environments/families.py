"""bsuite's classes of environments, each with its twin, and the settings that both take."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import dm_env
import jax.numpy as jnp
import numpy as np
from bsuite.environments import (
    bandit,
    cartpole,
    catch,
    deep_sea,
    discounting_chain,
    memory_chain,
    mnist,
    mountain_car,
    umbrella_chain,
)
from bsuite.experiments.cartpole_swingup import cartpole_swingup

from ..checks import kinds
from ..checks.names import explain_unknown
from . import catalogue
from .mnist_data import MnistData
from .twins import meta_bandit
from .twins.associative_retrieval import AssociativeRetrieval
from .twins.bandit import Bandit
from .twins.base import Twin
from .twins.cartpole import Cartpole, CartpoleSwingup
from .twins.catch import Catch
from .twins.deep_sea import DeepSea
from .twins.discounting_chain import DiscountingChain
from .twins.memory_chain import MemoryChain
from .twins.mnist import Mnist
from .twins.mountain_car import MountainCar
from .twins.umbrella_chain import UmbrellaChain


class _RealMnist(mnist.MNISTBandit):
    """bsuite's environment on our data. Its own constructor would download a copy of MNIST."""

    def __init__(self, data: MnistData, seed: int, fraction: float = 1.0) -> None:
        super(mnist.MNISTBandit, self).__init__()
        self._images, self._labels = _first_images(data, fraction)
        self._num_data, self._image_shape = len(self._labels), data.images.shape[1:]
        self._rng, self._correct_label = np.random.RandomState(seed), None
        self._total_regret, self._optimal_return = 0.0, 1.0
        self.bsuite_num_episodes = catalogue.EPISODES["mnist/0"]


def _twin_mnist(data: MnistData, fraction: float = 1.0) -> Twin:
    return Mnist(*map(jnp.asarray, _first_images(data, fraction)))


def _first_images(data: MnistData, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    count = max(int(fraction * len(data.labels)), 1)
    return data.images[:count], data.labels[:count]


class Family(NamedTuple):
    real: Callable[..., dm_env.Environment] | None  # An extra experiment has only its pure form.
    twin: Callable[..., Twin]
    fixed: Mapping[str, Any] = {}  # Settings that bsuite's loader adds to the sweep's.


# Each `_noise` or `_scale` experiment belongs to the family without that ending.
FAMILIES = {
    "bandit": Family(bandit.SimpleBandit, Bandit.create),
    "cartpole": Family(cartpole.Cartpole, Cartpole),
    "cartpole_swingup": Family(cartpole_swingup.CartpoleSwingup, CartpoleSwingup),
    "catch": Family(catch.Catch, Catch),
    "deep_sea": Family(deep_sea.DeepSea, DeepSea.create),
    "deep_sea_stochastic": Family(deep_sea.DeepSea, DeepSea.create, {"deterministic": False}),
    "discounting_chain": Family(discounting_chain.DiscountingChain, DiscountingChain),
    "memory_len": Family(memory_chain.MemoryChain, MemoryChain, {"num_bits": 1}),
    "memory_size": Family(memory_chain.MemoryChain, MemoryChain, {"memory_length": 2}),
    "mnist": Family(_RealMnist, _twin_mnist),
    "mountain_car": Family(mountain_car.MountainCar, MountainCar),
    "umbrella_distract": Family(umbrella_chain.UmbrellaChain, UmbrellaChain, {"chain_length": 20}),
    "umbrella_length": Family(umbrella_chain.UmbrellaChain, UmbrellaChain),
    "meta_bandit_independent": Family(None, meta_bandit.Independent),
    "meta_bandit_dependent": Family(None, meta_bandit.Dependent),
    "meta_bandit_informative": Family(None, meta_bandit.Informative),
    "associative_retrieval": Family(None, AssociativeRetrieval),
    "associative_retrieval_hard": Family(None, AssociativeRetrieval, {"letters_first": True}),
}


# bsuite's modules have these names for the classes of two experiments each.
ALIASES = {"memory_chain": "memory_len", "umbrella_chain": "umbrella_length"}
REWARD_SETTINGS = ("noise_scale", "reward_scale")  # Those of bsuite's two wrappers.


_KINDS = {
    **dict.fromkeys(("rows", "size"), kinds.whole(2, 2000)),
    "columns": kinds.whole(1, 2000),
    "num_actions": kinds.whole(2, 10**6),
    "num_bits": kinds.whole(1, 10**6),
    "n_distractor": kinds.whole(0, 10**6),
    **dict.fromkeys(("memory_length", "chain_length", "max_steps"), kinds.whole(1, 10**7)),
    "mapping_seed": kinds.SIZE,
    **dict.fromkeys(("deterministic", "randomize_actions"), kinds.FLAG),
    **dict.fromkeys(("x_threshold", "timescale", "max_time"), kinds.POSITIVE),
    **dict.fromkeys(("init_range", "noise_scale"), kinds.NON_NEGATIVE),
    "fraction": kinds.PROBABILITY,
}


def checked(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings after a check against the class of that name."""
    valid = [*(key for key, family in FAMILIES.items() if family.real), *ALIASES]
    if name not in valid:
        raise ValueError(explain_unknown("family of bsuite", name, valid))
    family = FAMILIES[ALIASES.get(name, name)]
    parameters = {key: x for key, x in parameters_of(family).items() if key not in ("seed", "data")}
    known = [*parameters, *REWARD_SETTINGS]
    for key in settings:
        if key not in known:
            raise ValueError(f"For bsuite:{name}: {explain_unknown('setting', key, known)}")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in {*settings, *family.fixed}:
            raise ValueError(f"bsuite:{name} needs the setting {key}, as in --env_set {key}=10.")
    values = {key: _KINDS.get(key, kinds.NUMBER).check(key, x) for key, x in settings.items()}
    if values.get("max_time", 10) / values.get("timescale", 0.01) > 10**7:
        raise ValueError("max_time / timescale may be at most 10,000,000 steps.")
    return values


def parameters_of(family: Family) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(family.real).parameters if family.real else {}
