"""What `gym:NAME` names: one of Gymnasium's environments, or one that the user has registered."""

import contextlib
import dataclasses
import importlib
import warnings
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import dm_env

from ...agents.runtime import digests
from ...agents.runtime.snapshots import Snapshot
from ...environments import adaptations, global_generators, gym_adapter, probing
from ...formats import paths
from .recipes import Recipe, RecipeTask


@dataclasses.dataclass(frozen=True)
class GymTask(RecipeTask):
    """Its recipe's entry is an `EnvSpec`."""

    def description(self) -> dict[str, Any]:
        """Without settings, its id says all."""
        needless = () if self.settings else ("environment", "environment_settings")
        return {key: value for key, value in super().description().items() if key not in needless}

    def plain_real(self) -> dm_env.Environment:
        """Seeds the global generators."""
        for module in self.recipe.modules:
            _import(module, self.bsuite_id)
        entry = cloudpickle.loads(self.recipe.entry)
        keywords = self.settings
        if adaptations.TIME_LIMIT in self.recipe.dropped:
            entry, keywords = dataclasses.replace(entry, kwargs=entry.kwargs | keywords), {}
        self.seed_generators(self.seed_for("global generators"))
        seed = self.seed_for("environment")
        environment = gym_adapter.make(entry, seed, self.seed_generators, **keywords)
        adaptations.drop(environment, self.recipe.dropped)
        return environment


def task(name: str, settings: dict[str, Any]) -> RecipeTask:
    """Makes the environment once, so that one which cannot work is refused before any run."""
    with global_generators.restored():
        limited = (adaptations.TIME_LIMIT,) * ("max_episode_steps" in settings)
        recipe = _find(name)._replace(settings=settings, adaptations=limited)
        found = GymTask(paths.with_settings(name, settings), 0, None, recipe)
        with found.importable(), contextlib.closing(found.real()) as environment:
            findings = probing.probe_gymnasium(environment, found.seed_generators)
            return found.with_findings(environment, findings)


def _find(bsuite_id: str) -> Recipe:
    gymnasium = gym_adapter.import_gymnasium()
    module, _, name = bsuite_id.removeprefix(paths.GYM).rpartition(":")
    named = [module] if module else []
    with Snapshot(named, folder=Path.cwd()).importable():
        own = _registries.get(_import(module, bsuite_id), {}) if module else {}
        entry = _latest(name, own) or _latest(name, gymnasium.registry)
        if entry is None:
            gym_adapter.make(name, 0).close()  # Gymnasium explains, with the nearest name.
            raise ValueError(f"Gymnasium has no entry for {name!r}.")
        if isinstance(entry.entry_point, str) and entry.entry_point.startswith("__main__:"):
            creator = gymnasium.envs.registration.load_env_creator(entry.entry_point)
            entry = dataclasses.replace(entry, entry_point=creator)
        try:
            pickled = cloudpickle.dumps(entry)
        except Exception as error:
            raise ValueError(f"{name} cannot be sent to a worker: {error}.") from error
        settings = [entry.kwargs, entry.max_episode_steps]
        whole, modules = digests.of_objects([entry.entry_point, *settings])
        # What has a file is known by its text, and not by globals that a run may change.
        digest = whole if "__main__" in modules else digests.of_objects(settings).digest

    points = [entry.entry_point, *(wrapper.entry_point for wrapper in entry.additional_wrappers)]
    named += [point.partition(":")[0] for point in points if isinstance(point, str)]
    snapshot = Snapshot(sorted({*named, *modules}), folder=Path.cwd())
    named += sorted(modules & snapshot.sources.keys())
    users = snapshot.sources or "__main__" in modules
    return Recipe(
        bsuite_id, {}, pickled, snapshot, snapshot.digest(digest) if users else None, (*named,)
    )


# What each module registered. Two may use one name, and a module runs only when first imported.
_registries: weakref.WeakKeyDictionary[ModuleType, dict[str, Any]] = weakref.WeakKeyDictionary()


def _import(name: str, bsuite_id: str) -> ModuleType:
    registry = gym_adapter.import_gymnasium().registry
    before = dict(registry)
    global_generators.seed(0)  # So that what it draws does not depend on which run comes first.
    try:
        with warnings.catch_warnings(), gym_adapter.looking_in_current_folder():
            warnings.filterwarnings("ignore", ".*Overriding environment")
            module = importlib.import_module(name)
    except Exception as error:  # It is the user's, and may raise anything.
        raise ValueError(
            f"Cannot import {name} for {bsuite_id}: {type(error).__name__}: {error}"
        ) from error
    new = {key: entry for key, entry in registry.items() if entry is not before.get(key)}
    _registries.setdefault(module, new)
    return module


def _latest(name: str, registry: dict[str, Any]) -> Any:
    """A name without a version stands for the latest, as in `gymnasium.make`."""
    matching = [x for key, x in registry.items() if name in (key, key.rpartition("-v")[0] or key)]
    return max(matching, key=lambda entry: entry.version or 0, default=None)
