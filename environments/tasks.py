"""Turns a bsuite id into a seeded real environment, or into its twin."""

import dataclasses
import inspect
import os
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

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
from bsuite.utils import wrappers

from ..checks import names
from ..checks.kinds import SEED
from ..formats import paths
from . import catalogue, mnist_data
from ._stepped import Stepped
from .mnist_data import MnistData
from .twins import meta_bandit
from .twins.altered_reward import AlteredReward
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

    def __init__(self, data: MnistData, seed: int) -> None:
        super(mnist.MNISTBandit, self).__init__()
        self._images, self._labels = data.images, data.labels
        self._num_data, self._image_shape = len(data.labels), data.images.shape[1:]
        self._rng, self._correct_label = np.random.RandomState(seed), None
        self._total_regret, self._optimal_return = 0.0, 1.0
        self.bsuite_num_episodes = catalogue.EPISODES["mnist/0"]


def _twin_mnist(data: MnistData) -> Twin:
    return Mnist(jnp.asarray(data.images), jnp.asarray(data.labels))


class _Family(NamedTuple):
    real: Callable[..., dm_env.Environment] | None  # An extra experiment has only its pure form.
    twin: Callable[..., Twin]
    fixed: tuple[tuple[str, Any], ...] = ()  # Settings that bsuite's loader adds to the sweep's.


# Each `_noise` or `_scale` experiment belongs to the family without that ending.
_FAMILIES = {
    "bandit": _Family(bandit.SimpleBandit, Bandit.create),
    "cartpole": _Family(cartpole.Cartpole, Cartpole),
    "cartpole_swingup": _Family(cartpole_swingup.CartpoleSwingup, CartpoleSwingup),
    "catch": _Family(catch.Catch, Catch),
    "deep_sea": _Family(deep_sea.DeepSea, DeepSea.create),
    "deep_sea_stochastic": _Family(deep_sea.DeepSea, DeepSea.create, (("deterministic", False),)),
    "discounting_chain": _Family(discounting_chain.DiscountingChain, DiscountingChain),
    "memory_len": _Family(memory_chain.MemoryChain, MemoryChain, (("num_bits", 1),)),
    "memory_size": _Family(memory_chain.MemoryChain, MemoryChain, (("memory_length", 2),)),
    "mnist": _Family(_RealMnist, _twin_mnist),
    "mountain_car": _Family(mountain_car.MountainCar, MountainCar),
    "umbrella_distract": _Family(
        umbrella_chain.UmbrellaChain, UmbrellaChain, (("chain_length", 20),)
    ),
    "umbrella_length": _Family(umbrella_chain.UmbrellaChain, UmbrellaChain),
    "meta_bandit_independent": _Family(None, meta_bandit.Independent),
    "meta_bandit_dependent": _Family(None, meta_bandit.Dependent),
    "meta_bandit_informative": _Family(None, meta_bandit.Informative),
    "associative_retrieval": _Family(None, AssociativeRetrieval),
    "associative_retrieval_hard": _Family(None, AssociativeRetrieval, (("letters_first", True),)),
}


@dataclasses.dataclass(frozen=True)
class Task:
    """A checked bsuite id and seed, with the data that its environment needs."""

    bsuite_id: str
    seed: int
    mnist: MnistData | None

    @classmethod
    def create(
        cls,
        bsuite_id: str,
        seed: int = 0,
        mnist_dir: str | os.PathLike[str] | None = None,
        mnist_pixels: str = "int8",
    ) -> Self:
        check_id(bsuite_id)
        seed = SEED.check("seed", seed)
        data = mnist_data.load(mnist_dir, mnist_pixels) if uses_mnist(bsuite_id) else None
        return cls(bsuite_id, seed, data)

    @classmethod
    def outline(cls, bsuite_id: str) -> Self:
        """Returns a task that is good for its shapes alone, and needs no data."""
        return cls(bsuite_id, 0, mnist_data.blank() if uses_mnist(bsuite_id) else None)

    @property
    def num_episodes(self) -> int:
        return catalogue.EPISODES[self.bsuite_id]

    @property
    def is_gym(self) -> bool:
        return self.bsuite_id.startswith(paths.GYM)

    def seed_for(self, purpose: str) -> int:
        """Returns a 31-bit seed that depends on the seed, the id and the purpose alone."""
        entropy = [self.seed, *(zlib.crc32(text.encode()) for text in (self.bsuite_id, purpose))]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)

    def real(self) -> dm_env.Environment:
        """Builds bsuite's own classes. Its loaders are bypassed, as most cannot be seeded."""
        family, settings, reward = self._recipe()
        seed = self.seed_for("environment")
        if family.real and "seed" in inspect.signature(family.real).parameters:
            settings["seed"] = seed
        environment = family.real(**settings) if family.real else Stepped(self.twin(), seed)
        if reward:
            wrapper = wrappers.RewardNoise if "noise_scale" in reward else wrappers.RewardScale
            environment = wrapper(environment, **reward, seed=self.seed_for("reward"))
        environment.bsuite_num_episodes = self.num_episodes
        environment._zoo_task = self  # So that a planner can find its twin.
        return environment

    def twin(self) -> Twin:
        family, settings, reward = self._recipe()
        plain = family.twin(**settings)
        return AlteredReward(plain, **reward) if reward else plain

    def _recipe(self) -> tuple[_Family, dict[str, Any], dict[str, float]]:
        """Returns the family, its settings, and the settings that alter its reward."""
        family = _FAMILIES[family_name(self.bsuite_id)]
        settings = {**catalogue.SETTINGS[self.bsuite_id], **dict(family.fixed)}
        settings.pop("seed", None)
        if self.mnist:
            settings["data"] = self.mnist
        reward = {key: settings.pop(key) for key in {"noise_scale", "reward_scale"} & {*settings}}
        return family, settings, reward


def load(
    bsuite_id: str,
    seed: int = 0,
    *,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str = "int8",
) -> dm_env.Environment:
    """Returns an id's dm_env, seeded. For bsuite's ids that is real bsuite, with our MNIST."""
    return Task.create(bsuite_id, seed, mnist_dir, mnist_pixels).real()


def family_name(bsuite_id: str) -> str:
    return bsuite_id.partition("/")[0].removesuffix("_noise").removesuffix("_scale")


def uses_mnist(bsuite_id: str) -> bool:
    return family_name(bsuite_id) == "mnist"


def check_id(bsuite_id: str) -> str:
    if bsuite_id not in catalogue.SETTINGS:
        raise ValueError(_explain_unknown(bsuite_id))
    return bsuite_id


def _explain_unknown(bsuite_id: str) -> str:
    by_name = catalogue.experiments()
    name, _, index = str(bsuite_id).lower().partition("/")
    ids = by_name[names.nearest(name, by_name)]
    nearest = ids[min(int(index), len(ids) - 1) if index.isdecimal() else 0]
    return (
        f"Unknown bsuite_id {bsuite_id!r}. The nearest is {nearest!r}; that experiment's ids run "
        f"from {ids[0]} to {ids[-1]}."
    )
