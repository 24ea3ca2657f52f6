"""What `--agent` names: an agent of the zoo, a user's file, or a class or function of theirs."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import jax

from ...agents import AlgorithmAgent, base
from ...agents.parts.hyperparameters import Configurable, NoEffectWarning
from ...agents.runtime import digests, driver, registry
from ...agents.runtime.agent import build, is_pure
from ...agents.runtime.snapshots import Snapshot, is_library
from ...checks.names import explain_unknown
from ...environments import global_generators
from ...formats import files, records
from ...networks import naming
from . import grids

Agent = str | os.PathLike[str] | Callable[..., Any]
Settings = Mapping[str, Any]

_FROM_FILE = "_agent_"  # Starts the name of a module that is known by its path, so that none clash.


class _Entry(NamedTuple):
    function: Callable[..., Any]  # Takes (obs_spec, action_spec), and maybe a seed and settings.
    algorithm: type[Configurable] | None  # If that is known before anything is built.


@dataclasses.dataclass(eq=False)
class Factory:
    """Builds an agent on any machine, from the code as it was when the command began."""

    name: str  # As recorded.
    module: str | None  # None for what is `defined` in a notebook or a script.
    attribute: str | None = None
    snapshot: Snapshot = dataclasses.field(default_factory=Snapshot)
    digest: str | None = None  # Of a user's code.
    defined: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """What is defined may refer to the snapshot, so it stays bytes until that is importable."""
        state = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return state | (
            {"defined": cloudpickle.dumps(self.defined)} if callable(self.defined) else {}
        )

    @property
    def title(self) -> str:
        """The name for its folder."""
        return re.sub(r"(\.py|/)(?=:|$)", "", self.name)

    @property
    def algorithm(self) -> type[Configurable] | None:
        return self._entry.algorithm

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Those that its algorithm declares, as a record would have them."""
        declared = self.algorithm.declared() if self.algorithm else {}
        return files.as_read_back({name: field.default for name, field in declared.items()})

    def with_network(self, network: Any) -> "Factory":
        """Takes in the module that "my_module:fn" names, so that it travels and has a digest."""
        if not (isinstance(network, str) and (module := naming.module_in(network))):
            return self
        snapshot = self.snapshot.including(module, Path.cwd())
        digest = snapshot.digest(self.digest or _digest_of_installed(module) or "")
        return dataclasses.replace(self, snapshot=snapshot, digest=digest)

    def complete(
        self, settings: Settings, warn: bool = True, stored: Settings | None = None
    ) -> dict[str, Any]:
        """Checks the settings, and adds any that are `stored`, and then the declared defaults."""
        given, settings = settings, {**(stored or {}), **settings}
        if "seed" in settings:
            raise ValueError("The seed is no hyperparameter: set it with --seed.")
        grids.recordable(settings)
        valid = self.settable(settings)
        if unknown := [key for key in settings if key not in valid]:
            valid = [key for key in valid if key != "seed"]
            raise ValueError(
                f"For {self.name}: {explain_unknown('hyperparameter', unknown[0], valid)}"
            )
        if not self.algorithm:
            return dict(settings)
        with self.snapshot.importable():
            configured = self.algorithm(1, **settings)
        configured.warn_if_without_effect(given if warn else ())
        return configured.hyperparameters()

    def settable(self, wanted: Iterable[str]) -> list[str]:
        """Returns the names of its settings, or all the wanted ones if it takes any."""
        return self.algorithm.settable() if self.algorithm else self._keywords(wanted)

    def has(self, name: str) -> bool:
        return name in self.settable([name])

    def default_of(self, name: str) -> Any:
        """Returns the default in the function's signature, or None."""
        parameter = inspect.signature(self._entry.function).parameters.get(name)
        return None if not parameter or parameter.default is parameter.empty else parameter.default

    @property
    def names_a_seed(self) -> bool:
        return "seed" in inspect.signature(self._entry.function).parameters

    def build(
        self, settings: Settings, obs_spec: base.Spec, action_spec: base.Spec, seed: int
    ) -> tuple[base.Agent, str]:
        """Returns the agent, and the backend that suits it."""
        if self.digest or not self.algorithm:
            # Agents such as bsuite's draw from these generators, and one seed must fix them too.
            global_generators.seed(seed)
        keywords = dict(settings)
        if self.algorithm:  # Left to the function, so that any default of its own comes to light.
            keywords = self.algorithm.changed(settings)
        keywords |= {"seed": seed} if "seed" in self._keywords(["seed"]) else {}
        try:
            inspect.signature(self._entry.function).bind(obs_spec, action_spec, **keywords)
        except TypeError as error:
            raise ValueError(
                f"{self.name} cannot be called as (obs_spec, action_spec): {error}."
            ) from error
        with self.snapshot.importable(), _unless_warned(bool(self.algorithm)):
            made = self._entry.function(obs_spec, action_spec, **keywords)

        if isinstance(made, type):
            raise ValueError(
                f"{self.name} returned the class {made.__name__}, not an instance of it."
            )
        if hasattr(made, "select_action") and hasattr(made, "update"):
            if self.algorithm:
                self._check_recorded(made, settings)
            known = self.algorithm or str(self.module).startswith(_FROM_FILE)
            return made, "compiled" if known and is_pure(made) else "dm_env"
        if missing := driver.missing_methods(made):
            raise ValueError(
                f"{self.name} returned a {type(made).__name__}, which is no Agent (select_action, "
                f"update) and no Algorithm (it lacks {', '.join(missing)})."
            )
        return AlgorithmAgent(made, obs_spec, action_spec, seed), "compiled"

    def _check_recorded(self, agent: Any, settings: Settings) -> None:
        algorithm = getattr(agent, "algorithm", None)
        used = algorithm.hyperparameters() if isinstance(algorithm, Configurable) else {}
        if found := records.differences({k: settings[k] for k in used if k in settings}, used):
            raise ValueError(
                f"{self.name}'s default_agent departs from the hyperparameters that are recorded: "
                f"{'; '.join(found)}. Change the defaults in its Algorithm, "
                f"or name another class as {self.name.partition(':')[0]}:MyAlgorithm."
            )

    def _keywords(self, wanted: Any) -> list[str]:
        """Returns the function's keywords, or all the wanted ones if it takes any."""
        parameters = inspect.signature(self._entry.function).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        return list(wanted) if takes_any else list(parameters)[2:]

    @functools.cached_property
    def _entry(self) -> _Entry:
        with self.snapshot.importable():
            if self.module is None:
                return _entry_of(self._unpickled())
            try:
                module = importlib.import_module(self.module)
            except ImportError as error:
                raise ValueError(f"Cannot import the agent {self.name!r}: {error}.") from error
        own = _algorithms_in(module)
        # A fork's `default_agent` stands for its file. The zoo's own stays a plain factory.
        if not self.attribute or (self.attribute == "default_agent" and own and self.digest):
            return self._entry_of_file(module, own)
        if not callable(function := getattr(module, self.attribute, None)):
            valid = [name for name, x in vars(module).items() if callable(x) and name[0] != "_"]
            where = f"factory in {self.name.rpartition(':')[0]}"
            raise ValueError(explain_unknown(where, self.attribute, valid))
        return _entry_of(function)

    def _entry_of_file(self, module: ModuleType, own: dict[str, type[Configurable]]) -> _Entry:
        if len(set(own.values())) > 1:
            problem = f"several algorithms ({', '.join(own)})"
        else:
            function, algorithm = (
                getattr(module, "default_agent", None),
                next(iter(own.values()), None),
            )
            if function and (_belongs_to(module, function) or not algorithm):
                return _Entry(function, algorithm)
            if algorithm:
                return _entry_of(algorithm)
            problem = "no default_agent, and no algorithm with declared hyperparameters"
        example = f"{self.name.partition(':')[0]}:{['MyAgent', *own][-1]}"
        raise ValueError(f"{self.name} has {problem}. Name a class or function, as in {example}.")

    def _unpickled(self) -> Callable[..., Any]:
        defined = (
            cloudpickle.loads(self.defined) if isinstance(self.defined, bytes) else self.defined
        )
        # A global that a class uses may have changed since JAX compiled it in this process.
        if _digests.setdefault(defined, self.digest) != self.digest:
            _digests[defined] = self.digest
            jax.clear_caches()
        return defined


@contextlib.contextmanager
def _unless_warned(warned: bool) -> Iterator[None]:
    """`complete` has said once what every run would say again."""
    if not warned:
        yield
        return
    with warnings.catch_warnings(action="ignore", category=NoEffectWarning):
        yield


_digests: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()


def of(agent: Agent) -> Factory:
    if callable(agent):
        return _of_object(agent)
    if agent in registry.AGENTS:
        return Factory(str(agent), f"{registry.PACKAGE}.{agent}")
    place, attribute = re.fullmatch(r"(?s)(.*?)(?::(\w+))?", os.fspath(agent)).groups()  # type: ignore[union-attr]
    path = Path(place).expanduser()
    dotted = all(part.isidentifier() for part in place.split(".")) and path.suffix != ".py"
    if attribute and dotted:
        return _of_module(place, attribute)
    if path.suffix == ".py" or (path / "__init__.py").is_file() or not dotted:
        return _of_path(path, attribute)
    hint = (
        f"{place}.py"
        if path.with_suffix(".py").is_file()
        else "my_agent.py or my_module:my_factory"
    )
    raise ValueError(
        f"{explain_unknown('agent', place, registry.AGENTS)} For your own, write {hint}."
    )


def _of_path(path: Path, attribute: str | None) -> Factory:
    name = f"{path.resolve().name}/" if path.is_dir() else path.name
    file = (path / "__init__.py" if path.is_dir() else path).resolve()
    if not (file.is_file() and file.suffix == ".py"):
        raise ValueError(
            f"{path} is no Python file, and no folder with an __init__.py. Name your own agent as "
            "my_agent.py or my_module:my_factory. `bsuite-zoo fork` writes such a file."
        )
    module = _FROM_FILE + re.sub(r"\W", "_", name.removesuffix(".py").removesuffix("/"))
    snapshot = Snapshot(file=(module, file))
    name += f":{attribute}" if attribute else ""
    return Factory(name, module, attribute, snapshot, snapshot.digest())


def _of_module(module: str, attribute: str) -> Factory:
    snapshot = Snapshot([module])
    digest = snapshot.digest() if snapshot.sources else _digest_of_installed(module)
    return Factory(f"{module}:{attribute}", module, attribute, snapshot, digest)


def _digest_of_installed(module: str) -> str | None:
    """Every machine has an installed module, so it needs no snapshot. Only its own file counts."""
    with contextlib.suppress(ImportError, ValueError):  # Importing it will tell of these.
        spec = None if is_library(module, None) else importlib.util.find_spec(module)
        if spec and spec.origin and spec.origin.endswith(".py"):
            return hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest()
    return None


def _of_object(agent: Callable[..., Any]) -> Factory:
    if not getattr(agent, "__name__", "").isidentifier():
        raise ValueError(
            f"{agent!r} has no name to record. Use `def` or a class, and pass its settings as "
            "hyperparameters."
        )
    module, name = agent.__module__, agent.__name__
    imported = sys.modules.get(module) if module != "__main__" else None
    if getattr(imported, name, None) is agent and hasattr(imported, "__file__"):
        return _of_module(module, name)
    digest, modules = digests.of_objects([agent])
    snapshot = Snapshot(sorted(modules))
    return Factory(f"{module}:{name}", None, None, snapshot, snapshot.digest(digest), agent)


def _entry_of(factory: Any) -> _Entry:
    if not (isinstance(factory, type) and issubclass(factory, Configurable)):
        return _Entry(factory, None)

    def function(obs_spec: base.Spec, action_spec: base.Spec, seed: int, **settings: Any) -> Any:
        return build(factory, obs_spec, action_spec, seed, **settings)

    return _Entry(function, factory)


def _algorithms_in(module: ModuleType) -> dict[str, type[Configurable]]:
    return {
        name: member
        for name, member in vars(module).items()
        if isinstance(member, type)
        and issubclass(member, Configurable)
        and _belongs_to(module, member)
    }


def _belongs_to(module: ModuleType, member: Any) -> bool:
    return f"{getattr(member, '__module__', '')}.".startswith(f"{module.__name__}.")
