"""An environment from elsewhere, in a form that any worker can make: a user's own too."""

import contextlib
import dataclasses
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from ...agents.runtime.snapshots import Snapshot
from ...environments import adaptations, global_generators, perturbations, probing
from ...environments.base import Spec
from ...environments.tasks import OutsideTask


class Recipe(NamedTuple):
    name: str  # As it was given.
    settings: dict[str, Any]
    entry: bytes  # What makes it, pickled.
    snapshot: Snapshot  # The user's modules, as they were when the command began.
    digest: str | None  # Of the user's code, if any.
    modules: tuple[str, ...] = ()  # Those to import first.
    # These are known once it has been made.
    pure: bool = False
    specs: tuple[Spec, Spec] = (None, None)
    findings: probing.Findings = probing.Findings(0, None)
    adaptations: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # Those of them that a stored run does without.


@dataclasses.dataclass(frozen=True)
class RecipeTask(OutsideTask):
    recipe: Recipe

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.recipe.settings)

    @property
    def has_twin(self) -> bool:
        return self.recipe.pure

    @property
    def code(self) -> str | None:
        return self.recipe.digest

    def importable(self) -> contextlib.AbstractContextManager[None]:
        return self.recipe.snapshot.importable()

    def description(self) -> dict[str, Any]:
        own = {"environment": self.recipe.name, "environment_settings": self.settings}
        adapted = {} if self.recipe.dropped else {"adaptations": list(self.recipe.adaptations)}
        return own | adapted | super().description()

    def as_stored(self, record: Mapping[str, Any], to_train: bool = True) -> Self:
        harmless = set() if to_train else {adaptations.OWN_RETURN}
        if "max_episode_steps" not in record.get("environment_settings", {}):
            harmless.add(adaptations.TIME_LIMIT)  # It is asked for only now.
        dropped = tuple(name for name in self.recipe.adaptations if name not in harmless)
        if "adaptations" in record or not dropped:
            return self
        warnings.warn(
            f"The stored runs of {self.bsuite_id} are from a release that lacked "
            f"{' and '.join(dropped)}, and are played as they were then. To train with that, pass "
            "--overwrite.",
            stacklevel=1,
        )
        task = dataclasses.replace(self, recipe=self.recipe._replace(dropped=dropped))
        with (
            global_generators.restored(),
            task.importable(),
            contextlib.closing(task.plain_real()) as environment,
        ):
            specs = environment.observation_spec(), environment.action_spec()
        return dataclasses.replace(task, recipe=task.recipe._replace(specs=specs))

    def specs(self) -> tuple[Spec, Spec]:
        observations, actions = self.recipe.specs
        return perturbations.spec_after(observations, self.perturbation), actions

    def seed_generators(self, seed: int) -> None:
        own = [sys.modules[name] for name in self.recipe.snapshot.sources if name in sys.modules]
        global_generators.seed(seed, own)

    def with_findings(
        self, environment: Any, findings: probing.Findings, pure: bool = False
    ) -> "RecipeTask":
        if findings.carried:
            warnings.warn(
                f"In {self.bsuite_id}, {findings.carried} outlasts an episode, and no "
                "checkpoint can hold that. So a run of it that is stopped starts over. "
                "If that is random, the seed may not reach it: draw from a NumPy generator that "
                "is an attribute of the environment.",
                stacklevel=1,
            )
        specs = environment.observation_spec(), environment.action_spec()
        adapted = self.recipe.adaptations + adaptations.of(environment)
        recipe = self.recipe._replace(
            pure=pure, specs=specs, findings=findings, adaptations=adapted
        )
        return dataclasses.replace(self, recipe=recipe)
