"""What a run trains on: a seeded real environment, or its pure form."""

import contextlib
import dataclasses
import functools
import os
import zlib
from collections.abc import Mapping
from typing import Any, Self

import dm_env
import jax
import numpy as np
from bsuite.utils import wrappers

from ..checks import names
from ..checks.kinds import COUNT, SEED
from ..formats.log_rows import UNLIMITED
from . import catalogue, families, mnist_data, perturbations
from .base import Spec
from .complete import Complete
from .mnist_data import MnistData
from .perturbations import Perturbation
from .stepped import Stepped
from .twins.altered_reward import AlteredReward

# The seeds for these are part of the problem, and not of its episodes.
_FIXED_PURPOSES = ("agent", "mapping", "perturbation")


@dataclasses.dataclass(frozen=True)
class Task:
    """A checked bsuite id and seed, with the data that its environment needs.

    For any other environment there is a subclass, whose `bsuite_id` is its name and settings.
    """

    bsuite_id: str
    seed: int
    mnist: MnistData | None
    _: dataclasses.KW_ONLY
    perturbation: Perturbation = Perturbation()  # noqa: RUF009
    evaluation_seed: int | None = None  # With one, its episodes are none that training met.

    @classmethod
    def create(
        cls,
        bsuite_id: str,
        seed: int = 0,
        mnist_dir: str | os.PathLike[str] | None = None,
        mnist_pixels: str = mnist_data.DEFAULT_PIXELS,
    ) -> Self:
        check_id(bsuite_id)
        seed = SEED.check("seed", seed)
        data = mnist_data.load(mnist_dir, mnist_pixels) if uses_mnist(bsuite_id) else None
        return cls(bsuite_id, seed, data)

    @property
    def num_episodes(self) -> int:
        return catalogue.EPISODES[self.bsuite_id]

    @property
    def is_id(self) -> bool:
        return self.bsuite_id in catalogue.SETTINGS

    @property
    def family(self) -> str | None:
        """The name of its class among bsuite's or the extra ones."""
        return family_name(self.bsuite_id)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(catalogue.SETTINGS[self.bsuite_id])

    @property
    def has_twin(self) -> bool:
        return True

    @property
    def code(self) -> str | None:
        """A digest of its code, if that is the user's."""
        return None

    def importable(self) -> contextlib.AbstractContextManager[None]:
        """Lets the user's modules be imported, which is needed while it is built or in use."""
        return contextlib.nullcontext()

    def check_episode_limit(self, max_episode_steps: int | None) -> None:
        if max_episode_steps is not None:
            COUNT.check("max_episode_steps", max_episode_steps)
            if self.family:
                raise ValueError(
                    "bsuite's episodes have limits of their own. Drop max_episode_steps."
                )

    def description(self) -> dict[str, Any]:
        """Returns what a run's record says of it, beside its id and seed."""
        changes = self.perturbation.changes()
        return {"perturbation": changes} if changes else {}

    def as_stored(self, record: Mapping[str, Any], to_train: bool = True) -> Self:
        """Returns it as the run with this record had it. See `adaptations`."""
        return self

    def seed_for(self, purpose: str) -> int:
        """Returns a 31-bit seed that depends on the seed, the id and the purpose alone."""
        if self.evaluation_seed is not None and purpose not in _FIXED_PURPOSES:
            purpose += f" for evaluation {self.evaluation_seed}"
        # These two hold across settings, so that an agent can be evaluated on others.
        name = {"mapping": self.bsuite_id.partition("(")[0], "perturbation": ""}.get(
            purpose, self.bsuite_id
        )
        entropy = [self.seed, *(zlib.crc32(text.encode()) for text in (name, purpose))]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)

    def real(self) -> dm_env.Environment:
        environment = self._perturbed(self.plain_real())
        environment._zoo_task = self  # So that a planner can find its twin.
        return environment

    def twin(self) -> Complete:
        return self._perturbed(self.plain_twin())

    def outline(self) -> Complete:
        """Returns a twin that is good for its shapes alone, and the same for every seed."""
        return _outline(dataclasses.replace(self, seed=0, mnist=None))

    def specs(self) -> tuple[Spec, Spec]:
        """Returns those of its observations and actions."""
        return self.outline().observation_spec(), self.outline().action_spec()

    def plain_real(self) -> dm_env.Environment:
        """Builds bsuite's own classes. Its loaders are bypassed, as most cannot be seeded."""
        family, settings, reward = self._recipe()
        seed = self.seed_for("environment")
        if "seed" in families.parameters_of(family):
            settings["seed"] = seed
        environment = family.real(**settings) if family.real else Stepped(self.plain_twin(), seed)
        if "reward_scale" in reward:
            scale, seed = reward["reward_scale"], self.seed_for("reward")
            environment = wrappers.RewardScale(environment, scale, seed)
        if "noise_scale" in reward:
            scale, seed = reward["noise_scale"], self.seed_for("reward")
            environment = wrappers.RewardNoise(environment, scale, seed)
        environment.bsuite_num_episodes = self.num_episodes
        return environment

    def plain_twin(self) -> Complete:
        family, settings, reward = self._recipe()
        plain = family.twin(**settings)
        return AlteredReward(plain, **reward) if reward else plain

    def _perturbed(self, environment: Any) -> Any:
        if not self.perturbation.changes():
            return environment
        seeds = self.seed_for("perturbation"), self.seed_for("observation noise")
        return perturbations.wrap(environment, self.perturbation, *seeds)

    def _recipe(self) -> tuple[families.Family, dict[str, Any], dict[str, float]]:
        """Returns the family, its settings, and the settings that alter its reward."""
        family = families.FAMILIES[str(self.family)]
        settings = dict(family.fixed) | self.settings
        settings.pop("seed", None)
        if "mapping_seed" in families.parameters_of(family):
            settings.setdefault("mapping_seed", self.seed_for("mapping"))
        if self.family == "mnist":
            settings["data"] = self.mnist or mnist_data.blank()
        reward = {key: settings.pop(key) for key in families.REWARD_SETTINGS if key in settings}
        return family, settings, reward


@dataclasses.dataclass(frozen=True)
class FamilyTask(Task):
    """One of bsuite's classes, with settings that the user chose."""

    name: str  # Such as "bsuite:catch".
    kind: str
    chosen: tuple[tuple[str, Any], ...]

    @property
    def num_episodes(self) -> int:
        return catalogue.EPISODES[f"{self.kind}/0"]

    @property
    def family(self) -> str:
        return self.kind

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.chosen)

    def plain_real(self) -> dm_env.Environment:
        environment = super().plain_real()
        environment.max_episode_steps = UNLIMITED  # It ends by itself, however long that takes.
        return environment

    def description(self) -> dict[str, Any]:
        own = {"environment": self.name, "environment_settings": self.settings}
        return own | super().description()


@dataclasses.dataclass(frozen=True)
class OutsideTask(Task):
    """An environment that is none of bsuite's."""

    @property
    def num_episodes(self) -> int:
        return 1000

    @property
    def family(self) -> None:
        return None

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def outline(self) -> Complete:
        with self.importable():
            return self.twin()

    def plain_real(self) -> dm_env.Environment:
        return Stepped(self.plain_twin(), self.seed_for("environment"))


@dataclasses.dataclass(frozen=True)
class PureTask(OutsideTask):
    """A pure environment in this process."""

    environment: Complete

    def plain_twin(self) -> Complete:
        return self.environment


@functools.lru_cache(maxsize=1024)
def _outline(task: Task) -> Complete:
    return jax.eval_shape(task.twin)


def load(
    bsuite_id: str,
    seed: int = 0,
    *,
    mnist_dir: str | os.PathLike[str] | None = None,
    mnist_pixels: str = mnist_data.DEFAULT_PIXELS,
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
