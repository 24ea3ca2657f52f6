"""An environment from elsewhere: a user's own, or one of Gymnasium's or gymnax's."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import numbers
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import dm_env
import jax
import numpy as np

from ..checks.names import explain_unknown
from ..formats import paths
from ..user_code import generators, references
from ..user_code.fingerprints import Fingerprint
from ..user_code.references import CodeRef
from . import base, gym_adapter
from .base import Spec
from .checking import CheckedEnvironment
from .gymnax_adapter import from_gymnax
from .values import BadEnvironmentError
from .wrappers import Forwarding, Statistics, Wrappers

_FACTORIES = ("make", "make_env", "make_environment", "default_environment")


@dataclasses.dataclass(frozen=True, eq=False)
class Outside:
    """Its code, which gives a class, a function or an instance, and what is known of it."""

    code: CodeRef
    pure: bool = False
    specs: tuple[Spec, Spec] = (None, None)
    has_compact: bool = False
    adaptations: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()  # Those of them that a stored run does without.
    episode_steps: int = 200  # Roughly.
    is_seeded: bool = True  # Whether a run's seed reaches its randomness.

    @property
    def takes_seed(self) -> bool:
        return "seed" in _parameters(self.code.load().thing)


def find(given: Any) -> tuple[str, CodeRef]:
    """Returns the name for its logs, which has no folder in it, and its code."""
    with _registering_again():
        if not isinstance(given, str):
            return _name_of(given), references.given(given, _member(given))
        if given.startswith(paths.GYM):
            return given, _of_gymnasium(given)
        if given.startswith(paths.GYMNAX):
            return given, CodeRef(functools.partial(_of_gymnax, given))
        place, attribute = references.split(given)
        if place.endswith(".py") and not Path(place).expanduser().is_file():
            raise FileNotFoundError(f"There is no environment in {place}: the file does not exist.")
        if not (place.endswith(".py") or (attribute and references.is_module(place))):
            raise ValueError(f"Unknown environment {given!r}. Write {paths.FORMS}.")
        name = Path(place).name + given[len(place) :]
        return name, references.named(place, functools.partial(_pick, name, attribute))


def make(loaded: references.Loaded, name: str, settings: Mapping[str, Any], seed: int) -> Any:
    """Returns it as its code gives it. One that takes `seed` gets that."""
    entry = loaded.thing
    if is_environment(entry):
        if settings:
            raise ValueError(f"{name} is made already, so it takes no settings. Pass its class.")
        return (
            entry
            if base.is_pure(entry) and not hasattr(entry, "zoo_drop")
            else copy.deepcopy(entry)
        )
    parameters = _parameters(entry)
    if not any(x.kind is x.VAR_KEYWORD for x in parameters.values()):
        for unknown in (key for key in settings if key not in parameters):
            raise ValueError(f"For {name}: {explain_unknown('setting', unknown, parameters)}")
    try:
        with loaded.modules.importable():
            made = entry(**({"seed": seed} if "seed" in parameters else {}) | dict(settings))
    except Exception as error:  # It is the user's, and may raise anything.
        cause = f"{type(error).__name__}: " * (type(error) is not ValueError) + str(error)
        raise BadEnvironmentError(f"Cannot make {name}: {cause}") from error
    if isinstance(made, tuple) and len(made) == 2 and hasattr(made[0], "step_env"):
        return from_gymnax(*made)  # As `gymnax.make` returns it.
    if not is_environment(made):
        raise BadEnvironmentError(
            f"{name} returned {made!r}, which is no environment with reset and step."
        )
    return made


def load_anew(code: CodeRef) -> references.Loaded:
    with _registering_again():
        return code.load_anew()


def seeded(made: Any, others: list[Any], seed: int, statistics: Statistics) -> dm_env.Environment:
    """Begins the life of one in Python. It is seeded now, as are `others`, and never again."""
    wrappers = Wrappers(made)
    wrappers.take(statistics)
    generators.seed_held([made, *others], seed)
    generators.seed_global(seed)
    if is_gymnasium(made):
        environment: Any = gym_adapter.adapt(made, seed)
    else:
        CheckedEnvironment(made, as_given=True)  # Refuses what is no environment.
        environment = Forwarding(made)
    environment.zoo_wrappers = wrappers
    return environment


def is_environment(thing: Any) -> bool:
    return hasattr(thing, "step") and hasattr(thing, "reset") and not isinstance(thing, type)


def is_gymnasium(made: Any) -> bool:
    return hasattr(made, "observation_space") and not hasattr(made, "observation_spec")


def _pick(name: str, attribute: str | None, module: ModuleType) -> Any:
    members = {key: x for key, x in vars(module).items() if not key.startswith("_")}
    if attribute:
        if not hasattr(module, attribute):
            where = f"factory in {name.rpartition(':')[0]}"
            raise ValueError(explain_unknown(where, attribute, members))
        return getattr(module, attribute)
    own = {key: x for key, x in members.items() if getattr(x, "__module__", "") == module.__name__}
    classes = [key for key, x in own.items() if isinstance(x, type) and hasattr(x, "step")]
    functions = [key for key, x in own.items() if inspect.isfunction(x)]
    for names in ([key for key in _FACTORIES if key in members][:1], classes or functions):
        if len(names) == 1:
            return members[names[0]]
    raise ValueError(
        f"{name} has no function `make`, and not just one class with a `step`. Name one, as in "
        f"{name}:{[*classes, *functions, 'my_factory'][0]}."
    )


def _member(given: Any) -> references.Pick:
    return functools.partial(_pick, "", getattr(given, "__name__", None))


def _name_of(given: Any) -> str:
    """An instance is named with those of its constructor's arguments that it shows."""
    if not is_environment(given):
        if not (name := getattr(given, "__name__", "")).isidentifier():
            raise ValueError(f"{given!r} has no name to record. Use `def` or a class, and env_set.")
        return name
    shown = {}
    for name in _parameters(type(given)):
        value = getattr(given, name, getattr(given, f"_{name}", None))
        if isinstance(value, (numbers.Real, str, tuple, list, dict, np.ndarray, jax.Array)):
            is_short = re.fullmatch(r"[^\n]{1,30}", text := str(value)) and "..." not in text
            shown[name] = text if is_short else Fingerprint(value).digest[:8]
    return paths.with_settings(type(given).__name__, shown)


def _parameters(entry: Any) -> dict[str, inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):
        return {} if is_environment(entry) else dict(inspect.signature(entry).parameters)
    return {}


def _of_gymnax(name: str) -> tuple[Any, list[Any]]:
    return functools.partial(from_gymnax, name), []


def _of_gymnasium(text: str) -> CodeRef:
    """A worker finds a module's environment by importing that. Any other travels as its entry."""
    module, _, name = text.removeprefix(paths.GYM).rpartition(":")
    if module:
        return references.named(module, functools.partial(_registered, name))
    registry = gym_adapter.import_gymnasium().registry
    before, entry = dict(registry), gym_adapter.find(name)
    code = references.given(functools.partial(gym_adapter.make, entry), needs=_modules_of(entry))
    registry.update(before)  # A second copy of the user's module may have registered its own.
    return (
        code
        if code.files or Fingerprint(entry).is_users
        else dataclasses.replace(code, digest=None)
    )


def _registered(name: str, _: ModuleType) -> Any:
    for module in _modules_of(entry := gym_adapter.find(name)):
        importlib.import_module(module)
    return functools.partial(gym_adapter.make, entry)


def _modules_of(entry: Any) -> list[str]:
    points = entry.entry_point, *(wrapper.entry_point for wrapper in entry.additional_wrappers)
    return [point.partition(":")[0] for point in points if isinstance(point, str)]


@contextlib.contextmanager
def _registering_again() -> Iterator[None]:
    """Each copy of a module registers its environments with Gymnasium."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding environment")
        yield
