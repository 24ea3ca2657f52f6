"""What `--env` names in a user's file or module, or in gymnax; or an object from a notebook."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import numbers
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import dm_env
import jax
import numpy as np

from ...agents.runtime import digests
from ...agents.runtime.snapshots import Snapshot
from ...checks.names import explain_unknown
from ...environments import (
    adaptations,
    base,
    global_generators,
    guarded,
    gym_adapter,
    inspection,
    probing,
)
from ...environments.complete import Complete
from ...environments.gymnax_adapter import from_gymnax
from ...environments.reseeded import Reseeded
from ...environments.stepped import Stepped
from ...environments.values import BadEnvironmentError
from ...formats import paths
from .recipes import Recipe, RecipeTask

_FACTORIES = ("make", "make_env", "make_environment", "default_environment")
_FROM_FILE = "_environment_"  # Starts the name of a module that is known by its path.
_MOST_KEPT = 16
# A pure environment is kept between legs, or each would compile anew. The key starts with its
# recipe's stamp, so a later command makes it again.
_kept: dict[tuple[Any, ...], Complete] = {}


class _Member(NamedTuple):
    """Stands for a module's factory, class or environment."""

    module: str
    attribute: str | None


@dataclasses.dataclass(frozen=True)
class OwnTask(RecipeTask):
    stamp: str

    def plain_twin(self) -> Complete:
        seeded = "seed" in _parameters(self._entry())
        key = self.stamp, self.seed if seeded else None, self.recipe.dropped
        if key not in _kept:
            if len(_kept) >= _MOST_KEPT:
                del _kept[next(iter(_kept))]
            adaptations.drop(made := self.make(), self.recipe.dropped)
            _kept[key] = guarded.completed(made)
        return _kept[key]

    def plain_real(self) -> dm_env.Environment:
        if self.has_twin:
            return super().plain_real()
        adaptations.drop(environment := self.seeded(self.make()), self.recipe.dropped)
        return environment

    def seeded(self, made: Any) -> dm_env.Environment:
        seed = self.seed_for("environment")
        if hasattr(made, "observation_space") and not hasattr(made, "observation_spec"):
            return gym_adapter.adapt(made, seed, self.seed_generators)
        return Reseeded(made, seed, self.seed_generators)

    def make(self) -> Any:
        """What it draws here, such as a maze, follows the run's seed only through `seed`."""
        entry, keywords = self._entry(), self.settings
        if _is_environment(entry):
            return cloudpickle.loads(cloudpickle.dumps(entry))
        if "seed" in _parameters(entry):
            keywords.setdefault("seed", self.seed_for("mapping"))
        with global_generators.restored():
            self.seed_generators(0)
            try:
                made = entry(**keywords)
            except Exception as error:  # It is the user's, and may raise anything.
                cause = f"{type(error).__name__}: " * (type(error) is not ValueError) + str(error)
                raise BadEnvironmentError(f"Cannot make {self.bsuite_id}: {cause}") from error
        if isinstance(made, tuple) and len(made) == 2 and hasattr(made[0], "step_env"):
            return from_gymnax(*made)  # As `gymnax.make` returns it.
        if not _is_environment(made):
            raise BadEnvironmentError(
                f"{self.bsuite_id} returned {made!r}, which is no environment with reset and step."
            )
        return made

    def _entry(self) -> Any:
        entry = cloudpickle.loads(self.recipe.entry)
        return _resolve(entry, self.recipe.name) if isinstance(entry, _Member) else entry


def task(given: Any, settings: dict[str, Any]) -> RecipeTask:
    """Makes and checks the environment once, so that one which cannot work is refused at once."""
    name, recipe = _of_text(given) if isinstance(given, str) else _of_object(given)
    recipe = recipe._replace(settings=settings)
    found = OwnTask(paths.with_settings(name, settings), 0, None, recipe, secrets.token_hex(8))
    with global_generators.restored(), found.importable():
        _check_settings(found._entry(), settings, name)
        if base.is_pure(made := found.make()):
            complete = inspection.checked_pure(made)
            longest = inspection.play(Stepped(complete, seed=0))
            return found.with_findings(complete, probing.Findings(longest, None), pure=True)
        with contextlib.closing(found.seeded(made)) as environment:
            if isinstance(environment, Reseeded):
                return found.with_findings(environment, probing.probe_dm_env(found.plain_real))
            return found.with_findings(
                environment, probing.probe_gymnasium(environment, found.seed_generators)
            )


def _of_text(text: str) -> tuple[str, Recipe]:
    """Returns the name for its logs, which has no folder in it, and its recipe."""
    if text.startswith(paths.GYMNAX):
        entry = cloudpickle.dumps(functools.partial(from_gymnax, text))
        return text, Recipe(text, {}, entry, Snapshot(), None)
    place, attribute = re.fullmatch(r"(?s)(.*?)(?::(\w+))?", text).groups()  # type: ignore[union-attr]
    if place.endswith(".py"):
        if not (path := Path(place).expanduser().resolve()).is_file():
            raise FileNotFoundError(f"There is no environment in {place}: the file does not exist.")
        module, name = _FROM_FILE + re.sub(r"\W", "_", path.stem), path.name + text[len(place) :]
        snapshot = Snapshot(file=(module, path))
    elif attribute and all(part.isidentifier() for part in place.split(".")):
        module, name, snapshot = place, text, Snapshot([place], folder=Path.cwd())
    else:
        raise ValueError(
            f"Unknown environment {text!r}. Write my_env.py, my_module:my_factory, bsuite:catch, "
            "gymnax:Breakout-MinAtar or gym:CartPole-v1."
        )
    digest = snapshot.digest() if snapshot.sources else None
    return name, Recipe(text, {}, cloudpickle.dumps(_Member(module, attribute)), snapshot, digest)


def _of_object(given: Any) -> tuple[str, Recipe]:
    if _is_environment(given):
        name = paths.with_settings(type(given).__name__, _arguments_of(given))
    elif not (name := getattr(given, "__name__", "")).isidentifier():
        raise ValueError(f"{given!r} has no name to record. Use `def` or a class, and env_set.")
    try:
        cloudpickle.loads(entry := cloudpickle.dumps(given))
    except Exception as error:
        raise ValueError(
            f"{name} cannot be sent to a worker: {error}. Pass a function that makes it."
        ) from error
    digest, modules = digests.of_objects([given])
    snapshot = Snapshot(sorted(modules))
    return name, Recipe(name, {}, entry, snapshot, snapshot.digest(digest))


def _arguments_of(environment: Any) -> dict[str, Any]:
    """Returns those of its constructor's that it shows as attributes, which tell it from others."""
    values = {
        name: getattr(environment, name, getattr(environment, f"_{name}", None))
        for name in _parameters(type(environment))
    }
    plain = (numbers.Real, str, tuple, list, dict, np.ndarray, jax.Array)
    return {name: _brief(x) for name, x in values.items() if isinstance(x, plain)}


def _brief(value: Any) -> str:
    is_short = re.fullmatch(r"[^\n]{1,30}", text := str(value)) and "..." not in text
    return text if is_short else digests.of_objects([value]).digest[:8]


def _resolve(member: _Member, name: str) -> Any:
    try:
        module = importlib.import_module(member.module)
    except Exception as error:  # It is the user's, and may raise anything.
        raise ValueError(
            f"Cannot import the environment {name!r}: {type(error).__name__}: {error}"
        ) from error
    members = {key: x for key, x in vars(module).items() if not key.startswith("_")}
    if member.attribute:
        if not hasattr(module, member.attribute):
            raise ValueError(
                explain_unknown(f"factory in {name.rpartition(':')[0]}", member.attribute, members)
            )
        return getattr(module, member.attribute)
    own = {key: x for key, x in members.items() if getattr(x, "__module__", "") == module.__name__}
    classes = [
        key for key, x in own.items() if isinstance(x, type) and callable(getattr(x, "step", None))
    ]
    functions = [key for key, x in own.items() if inspect.isfunction(x)]
    for names in ([key for key in _FACTORIES if key in members][:1], classes or functions):
        if len(names) == 1:
            return members[names[0]]
    raise ValueError(
        f"{name} has no function `make`, and not just one class with a `step`. Name one, as in "
        f"{name}:{[*classes, *functions, 'my_factory'][0]}."
    )


def _check_settings(entry: Any, settings: dict[str, Any], name: str) -> None:
    if _is_environment(entry):
        if settings:
            raise ValueError(f"{name} is made already, so it takes no settings. Pass its class.")
        return
    parameters = _parameters(entry)
    unknown = [key for key in settings if key not in parameters]
    if unknown and not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
        raise ValueError(f"For {name}: {explain_unknown('setting', unknown[0], parameters)}")


def _parameters(entry: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):
        return {} if _is_environment(entry) else dict(inspect.signature(entry).parameters)
    return {}


def _is_environment(thing: Any) -> bool:
    return hasattr(thing, "step") and hasattr(thing, "reset") and not isinstance(thing, type)
