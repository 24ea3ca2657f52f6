"""What a run trains on: a seeded real environment, or its pure form."""

import dataclasses
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import dm_env
import jax
import numpy as np
from bsuite.utils import wrappers

from ..checks import memory, names
from ..checks.kinds import COUNT, SEED
from ..formats import paths
from ..formats.log_rows import UNLIMITED, Budget
from ..user_code import references
from . import catalogue, families, guarded, mnist_data, perturbations, probes
from .base import Complete, Spec
from .mnist_data import MnistData
from .outside import Outside
from .perturbations import Perturbation
from .stepped import Stepped
from .twins.altered_reward import AlteredReward
from .wrappers import Statistics

# The seeds for these are part of the problem, and not of its episodes.
_FIXED_PURPOSES = ("agent", "mapping", "perturbation", "global generators")
_EPISODES_OUTSIDE = 1000
_MOST_COPIES, _COPIES_TO_MEASURE = 4096, 4


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A checked id or environment with its seed, from which any machine can make it."""

    bsuite_id: str  # Or the name of an environment, with its settings.
    seed: int = 0
    mnist: MnistData | None = None
    _: dataclasses.KW_ONLY
    # An environment's name as it was given, and its settings.
    name: str | None = None
    chosen: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    outside: Outside | None = None  # If it is none of bsuite's classes.
    perturbation: Perturbation = Perturbation()  # noqa: RUF009
    evaluation_seed: int | None = None  # With one, its episodes are none that training met.
    copy: int = 0  # Which of a run's environments it is.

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
        uses_mnist = family_name(bsuite_id) == "mnist"
        data = mnist_data.load(mnist_dir, mnist_pixels) if uses_mnist else None
        return cls(bsuite_id, seed, data)

    @classmethod
    def of_probe(cls, name: str, seed: int = 0, **settings: Any) -> Self:
        """Is what `--env` makes of it, without the check that others' environments need."""
        probe = probes.load(name, **settings)
        code, specs = references.of_library(lambda: probe), guarded.specs_of(probe)
        outside = Outside(name, code, pure=True, specs=specs)
        seed, full_name = SEED.check("seed", seed), paths.with_settings(name, settings)
        return cls(full_name, seed, name=name, chosen=settings, outside=outside)

    @property
    def is_id(self) -> bool:
        return self.bsuite_id in catalogue.SETTINGS

    @property
    def family(self) -> str | None:
        """The name of its class among bsuite's or the extra ones."""
        name = family_name(self.bsuite_id.removeprefix(paths.BSUITE).partition("(")[0])
        return None if self.outside else families.ALIASES.get(name, name)

    @property
    def num_episodes(self) -> int:
        if self.outside:
            return _EPISODES_OUTSIDE
        return catalogue.EPISODES[self.bsuite_id if self.is_id else f"{self.family}/0"]

    def budget(self, num_episodes: int | None, num_steps: int | None, num_envs: int) -> Budget:
        """Without a length, each environment has as many episodes as one alone would."""
        return Budget.of(num_episodes, num_steps, min(self.num_episodes * num_envs, UNLIMITED - 1))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(catalogue.SETTINGS.get(self.bsuite_id, self.chosen))

    @property
    def has_twin(self) -> bool:
        return not self.outside or self.outside.pure

    @property
    def code(self) -> str | None:
        """A digest of its code, if that is the user's."""
        return self.outside.code.digest if self.outside else None

    def check_episode_limit(self, max_episode_steps: int | None) -> None:
        if max_episode_steps is not None:
            COUNT.check("max_episode_steps", max_episode_steps)
            if self.family:
                raise ValueError(
                    "bsuite's episodes have limits of their own. Drop max_episode_steps."
                )

    def checked_num_envs(self, num_envs: int | None) -> int | None:
        """Returns 1 for an id, and else what was asked for."""
        if num_envs is not None and COUNT.check("num_envs", num_envs) > 1 and self.is_id:
            raise ValueError(
                f"{self.bsuite_id} is scored on one stream of episodes, so num_envs must be 1, not "
                f"{num_envs}. Its class takes more, as --env={paths.BSUITE}{self.family}."
            )
        return 1 if self.is_id else num_envs

    def seed_for(self, purpose: str) -> int:
        """Returns a 31-bit seed that depends on the seed, the id and the purpose alone."""
        if self.evaluation_seed is not None and purpose not in _FIXED_PURPOSES:
            purpose += f" for evaluation {self.evaluation_seed}"
        # A parameter `seed` may be all that a Python environment draws from, so each gets its own.
        is_parameter = purpose == "mapping" and not self.has_twin
        if self.copy and (is_parameter or purpose not in _FIXED_PURPOSES):
            purpose += f" of copy {self.copy}"
        # These two hold across settings, so that an agent can be evaluated on others.
        shared = {"mapping": self.bsuite_id.partition("(")[0], "perturbation": ""}
        name = shared.get(purpose, self.bsuite_id)
        entropy = [self.seed, *(zlib.crc32(text.encode()) for text in (name, purpose))]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)

    def real(self, statistics: Statistics | None = None) -> dm_env.Environment:
        """One in Python seeds the global generators. For evaluation it takes `statistics`."""
        plain = self.outside.real(self.seed_for, statistics) if self.outside else self._of_bsuite()
        environment = self._perturbed(plain)
        environment._zoo_task = self  # So that a planner can find its twin.
        return environment

    def further_copies(self, num_envs: int) -> Iterator[dm_env.Environment]:
        """Makes all but the first, with episodes of their own. A few show whether all will fit."""
        if num_envs > _MOST_COPIES:
            raise ValueError(
                f"In Python, num_envs may be up to {_MOST_COPIES:,}, not {num_envs:,}."
            )
        before = memory.in_use()
        for copy in range(1, num_envs):
            yield dataclasses.replace(self, copy=copy).real()
            if copy == _COPIES_TO_MEASURE:
                each = (memory.in_use() - before) / copy
                memory.require(each * num_envs, f"num_envs={num_envs}", "Lower it.")

    def twin(self) -> Complete:
        return self._perturbed(self.plain_twin())

    def plain_twin(self) -> Complete:
        if self.outside:
            return self.outside.twin(self.seed_for)
        family, settings, reward = self._recipe()
        plain = family.twin(**settings)
        # With rewards that it leaves as they are, a basic id shares its variants' compilation.
        has_variants = self.is_id and f"{self.family}_noise/0" in catalogue.SETTINGS
        return AlteredReward(plain, **reward) if reward or has_variants else plain

    def outline(self) -> Complete:
        """Returns a twin that is good for its shapes alone."""
        if self.outside:
            return self.twin()
        if (key := (self.bsuite_id, self.perturbation)) not in _outlines:
            _outlines[key] = jax.eval_shape(dataclasses.replace(self, seed=0, mnist=None).twin)
        return _outlines[key]

    def specs(self) -> tuple[Spec, Spec]:
        """Returns those of its observations and actions."""
        if not self.outside:
            return self.outline().observation_spec(), self.outline().action_spec()
        observations, actions = self.outside.specs
        return perturbations.spec_after(observations, self.perturbation), actions

    def as_stored(self, record: Mapping[str, Any], to_train: bool = True) -> Self:
        outside = self.outside and self.outside.as_stored(record, to_train)
        return dataclasses.replace(self, outside=outside)

    def _of_bsuite(self) -> dm_env.Environment:
        """Builds bsuite's own classes. Its loaders are bypassed, as most cannot be seeded."""
        family, settings, reward = self._recipe()
        seed = self.seed_for("environment")
        if "seed" in families.parameters_of(family):
            settings["seed"] = seed
        environment: Any = (
            family.real(**settings) if family.real else Stepped(self.plain_twin(), seed)
        )
        if "reward_scale" in reward:
            scale, seed = reward["reward_scale"], self.seed_for("reward")
            environment = wrappers.RewardScale(environment, scale, seed)
        if "noise_scale" in reward:
            scale, seed = reward["noise_scale"], self.seed_for("reward")
            environment = wrappers.RewardNoise(environment, scale, seed)
        environment.bsuite_num_episodes = self.num_episodes
        if not self.is_id:
            environment.max_episode_steps = UNLIMITED  # It ends by itself, however long that takes.
        return environment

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


_outlines: dict[Any, Complete] = {}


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


def check_id(bsuite_id: str) -> str:
    if bsuite_id in catalogue.SETTINGS:
        return bsuite_id
    by_name = catalogue.experiments()
    name, _, index = str(bsuite_id).lower().partition("/")
    ids = by_name[names.nearest(name, by_name)]
    nearest = ids[min(int(index), len(ids) - 1) if index.isdecimal() else 0]
    raise ValueError(
        f"Unknown bsuite_id {bsuite_id!r}. The nearest is {nearest!r}; that experiment's ids run "
        f"from {ids[0]} to {ids[-1]}."
    )
