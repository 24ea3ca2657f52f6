"""What `--agent` names: an agent of the zoo, a user's file, or a class or function of theirs."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ...agents import AlgorithmAgent, base
from ...agents.parts import dqn_family
from ...agents.parts.hyperparameters import Configurable
from ...agents.runtime import driver, registry
from ...agents.runtime.agent import build, is_pure
from ...checks.names import explain_unknown
from ...formats import files, records, run_config
from ...networks import naming
from ...user_code import generators, imports, references
from ...user_code.references import CodeRef
from . import options
from .options import Settings

Agent = str | os.PathLike[str] | Callable[..., Any]


class _Entry(NamedTuple):
    function: Callable[..., Any]  # Takes (obs_spec, action_spec), and maybe a seed and settings.
    algorithm: type[Configurable] | None  # If that is known before anything is built.


@dataclasses.dataclass(frozen=True, eq=False)
class Factory:
    """Builds an agent on any machine, from the code as it was when the command began."""

    name: str  # As recorded.
    code: CodeRef
    digest: str | None = None  # Of the user's code, with that of the network.
    place: str | None = None  # Its file, as it was given.
    network: CodeRef | None = None
    _networks: dict[str, "Factory"] = dataclasses.field(default_factory=dict, init=False)
    tried: dict[str, Any] = dataclasses.field(default_factory=dict, init=False)  # By `plan`.

    def __reduce__(self) -> tuple[Any, ...]:
        return Factory, (self.name, self.code, self.digest, self.place, self.network)

    @property
    def title(self) -> str:
        """The name for its folder."""
        return title_of(self.name)

    @property
    def algorithm(self) -> type[Configurable] | None:
        return self._entry.algorithm

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """Those that its algorithm declares, as a record would have them."""
        if not self.algorithm:
            return {}
        declared = {name: field.default for name, field in self.algorithm.declared().items()}
        return self.recorded(declared | dqn_family.implied_options(self.algorithm))

    def recorded(self, settings: Settings) -> dict[str, Any]:
        """A declaration fixes a value's type. Without one, the record must."""
        return (
            files.as_read_back(dict(settings)) if self.algorithm else run_config.encoded(settings)
        )

    def with_network(self, network: Any) -> "Factory":
        """Takes in the module that "my_module:fn" names, so that it travels and has a digest."""
        if not (
            self.algorithm and isinstance(network, str) and (module := naming.module_in(network))
        ):
            return self
        if module not in self._networks and references.is_module(module):
            code = references.named(module, _itself)
            sources = {*self.code.files.items(), *code.files.items()}
            earlier = self.digest or ("" if code.files else _digest_of_installed(module) or "")
            digest = references.digest_of((source for _, source in sources), earlier)
            self._networks[module] = dataclasses.replace(self, network=code, digest=digest)
        return self._networks.get(module, self)

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        with (self.network or self.code).importable():
            yield

    def configured(self, action_spec: base.Spec | int, settings: Settings) -> Configurable:
        assert self.algorithm
        with self.importable():
            return self.algorithm(action_spec, **settings)

    def complete(self, settings: Settings, stored: Settings | None = None) -> dict[str, Any]:
        """Checks the settings, and adds any that are `stored`, and then the declared defaults."""
        settings = options.recordable({**(stored or {}), **settings})
        if "seed" in settings:
            raise ValueError("The seed is no hyperparameter: set it with --seed.")
        valid = [key for key in self.settable(settings) if key != "seed"]
        if unknown := [key for key in settings if key not in valid]:
            problem = explain_unknown("hyperparameter", unknown[0], valid)
            raise ValueError(f"For {self.name}: {problem}")
        if not self.algorithm:
            return settings
        return self.with_network(settings.get("network")).configured(1, settings).hyperparameters()

    def checked(self, name: str, value: Any) -> Any:
        """Checks one setting alone. Whether it fits the others is up to `complete`."""
        value = options.recordable({name: value})[name]
        if not (self.algorithm and self.has(name)):
            return value
        if field := dqn_family.with_options(self.algorithm).declared().get(name):
            return field.check(name, value)
        return self.complete({name: value}).get(name)

    def settable(self, wanted: Iterable[str]) -> list[str]:
        """Returns the names of its settings, or all the wanted ones if it takes any."""
        return self.algorithm.settable() if self.algorithm else self._keywords(wanted)

    def has(self, name: str) -> bool:
        return name in self.settable([name])

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self._entry.function).parameters

    def build(
        self, settings: Settings, obs_spec: base.Spec, action_spec: base.Spec, seed: int
    ) -> tuple[Any, bool]:
        """Returns the agent, and whether the compiled backend is its default."""
        keywords = self.code.load().adopt(settings)
        if self.algorithm:  # Left to the function, so that any default of its own comes to light.
            keywords = self.algorithm.changed(settings)
        keywords |= {"seed": seed} if "seed" in self._keywords(["seed"]) else {}
        try:
            inspect.signature(self._entry.function).bind(obs_spec, action_spec, **keywords)
        except TypeError as error:
            raise ValueError(
                f"{self.name} cannot be called as (obs_spec, action_spec): {error}."
            ) from error
        with self.importable():
            if self.digest or not self.algorithm:  # Agents such as bsuite's draw from these.
                generators.seed_global(seed)
                generators.seed_held(self.code.load().generators, seed)
            made = self._entry.function(obs_spec, action_spec, **keywords)
        if isinstance(made, type):
            raise ValueError(
                f"{self.name} returned the class {made.__name__}, not an instance of it."
            )
        if hasattr(made, "select_action") and hasattr(made, "update"):
            if self.algorithm:
                self._check_recorded(made, settings)
            return made, bool(self.algorithm or self.place) and is_pure(made)
        if missing := driver.missing_methods(made):
            raise ValueError(
                f"{self.name} returned a {type(made).__name__}, which is no Agent (select_action, "
                f"update) and no Algorithm (it lacks {', '.join(missing)})."
            )
        return AlgorithmAgent(made, obs_spec, action_spec, seed), True

    def _check_recorded(self, agent: Any, settings: Settings) -> None:
        algorithm = getattr(agent, "algorithm", None)
        used = algorithm.hyperparameters() if isinstance(algorithm, Configurable) else {}
        if found := records.differences({k: settings[k] for k in used if k in settings}, used):
            raise ValueError(
                f"{self.name}'s default_agent departs from the hyperparameters that are recorded: "
                f"{'; '.join(found)}. Change the defaults in its Algorithm, "
                f"or name another class as {self.name.partition(':')[0]}:MyAlgorithm."
            )

    def _keywords(self, wanted: Iterable[str]) -> list[str]:
        """Returns the function's keywords, or all the wanted ones if it takes any."""
        takes_any = any(x.kind is x.VAR_KEYWORD for x in self.parameters.values())
        return list(wanted) if takes_any else list(self.parameters)[2:]

    @functools.cached_property
    def _entry(self) -> _Entry:
        found = self.code.load().thing
        if isinstance(found, type) and issubclass(found, Configurable):
            return _Entry(functools.partial(_build, found), found)
        return found if isinstance(found, _Entry) else _Entry(found, None)


def title_of(name: str) -> str:
    return re.sub(r"\.py(?=:|$)", "", os.path.basename(re.sub(r"/(?=:|$)", "", name)))


def listed(agent: Agent | Iterable[Agent]) -> list[Agent]:
    if isinstance(agent, str):
        return [name.strip() for name in agent.split(",") if name.strip()] or [agent]
    return list(agent) if isinstance(agent, Iterable) else [agent]


def of(agent: Agent) -> Factory:
    if callable(agent):
        if not (attribute := getattr(agent, "__name__", "")).isidentifier():
            raise ValueError(
                f"{agent!r} has no name to record. Use `def` or a class, and pass its settings as "
                "hyperparameters."
            )
        name = f"{agent.__module__}:{attribute}"
        code = references.given(agent, functools.partial(_pick, name, attribute))
        return Factory(name, code, code.digest or _digest_of_installed(agent.__module__))
    if agent in registry.AGENTS:
        module = registry.find(str(agent))
        return Factory(
            str(agent), references.of_library(_Entry(module.default_agent, module.Algorithm))
        )
    place, attribute = references.split(os.fspath(agent))
    if place == "__main__":  # As recorded for what a notebook or a script defines.
        if not callable(found := getattr(sys.modules[place], str(attribute), None)):
            raise ValueError(
                f"{attribute} is from a script or a notebook. Pass it again, as agent."
            )
        return of(found)
    if attribute and references.is_module(place):
        code = references.named(place, functools.partial(_pick, str(agent), attribute))
        return Factory(str(agent), code, code.digest or _digest_of_installed(place))
    path = Path(place).expanduser()
    if not ((path.suffix == ".py" and path.is_file()) or (path / "__init__.py").is_file()):
        raise ValueError(_explain_missing(place))
    name = f"{path.resolve().name}/" if path.is_dir() else path.name
    name += f":{attribute}" if attribute else ""
    code = references.named(str(path.absolute()), functools.partial(_pick, name, attribute))
    return Factory(name, code, code.digest, os.path.normpath(agent))


def _explain_missing(place: str) -> str:
    forms = "my_agent.py or my_module:my_factory"
    if references.is_module(place):
        hint = f"{place}.py" if Path(f"{place}.py").is_file() else forms
        return f"{explain_unknown('agent', place, registry.AGENTS)} For your own, write {hint}."
    return (
        f"{place} is no Python file, and no folder with an __init__.py. Name your own agent as "
        f"{forms}. `bsuite-zoo fork` writes such a file."
    )


def _digest_of_installed(module: str) -> str | None:
    """Every machine has an installed module, so it does not travel. Only its own file counts."""
    path = imports.path_of(sys.modules.get(module))
    if not path or not path.endswith(".py") or module.startswith("bsuite_zoo."):
        return None
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _pick(name: str, attribute: str | None, module: ModuleType) -> Any:
    def is_own(member: Any) -> bool:
        return f"{getattr(member, '__module__', '')}.".startswith(f"{module.__name__}.")

    own = {
        key: x
        for key, x in vars(module).items()
        if isinstance(x, type) and issubclass(x, Configurable) and is_own(x)
    }
    # A fork's `default_agent` stands for its file. The zoo's own stays a plain factory.
    is_fork = attribute == "default_agent" and own and not name.startswith("bsuite_zoo.")
    if attribute and not is_fork:
        if not callable(found := getattr(module, attribute, None)):
            valid = [key for key, x in vars(module).items() if callable(x) and key[0] != "_"]
            where = f"factory in {name.rpartition(':')[0]}"
            raise ValueError(explain_unknown(where, attribute, valid))
        return found
    function, algorithm = getattr(module, "default_agent", None), next(iter(own.values()), None)
    if len(set(own.values())) > 1:
        problem = f"several algorithms ({', '.join(own)})"
    elif function and (is_own(function) or not algorithm):
        return _Entry(function, algorithm)
    elif algorithm:
        return algorithm
    else:
        problem = "no default_agent, and no algorithm with declared hyperparameters"
    example = f"{name.partition(':')[0]}:{['MyAgent', *own][-1]}"
    raise ValueError(f"{name} has {problem}. Name a class or function, as in {example}.")


def _build(
    algorithm: type[Configurable],
    obs_spec: base.Spec,
    action_spec: base.Spec,
    /,
    seed: int,
    **settings: Any,
) -> Any:
    return build(algorithm, obs_spec, action_spec, seed, **settings)


def _itself(module: ModuleType) -> ModuleType:
    return module
