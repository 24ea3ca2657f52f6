"""The base of algorithms, which sets, checks and flattens the fields that they declare."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeVar

import jax
from dm_env import specs

from ....checks.names import explain_unknown
from ....networks import Torso, as_float, naming
from ....networks.torsos import pixel_ranges
from ... import base
from .. import spaces
from ..action_spaces import ActionSpace
from .fields import Field, written_in


def given(**arguments: Any) -> dict[str, Any]:
    """Drops the arguments that are None, so that they keep their defaults."""
    return {name: value for name, value in arguments.items() if value is not None}


_Function = TypeVar("_Function", bound=Callable[..., Any])


def documented(algorithm: type["Configurable"]) -> Callable[[_Function], _Function]:
    """Returns a decorator that lists the hyperparameters in a function's `help`."""

    def decorate(function: _Function) -> _Function:
        lines = [f"{name}={x.default!r}: {x.meaning}" for name, x in algorithm.declared().items()]
        if own := algorithm._own_places():
            lines.append(f"{', '.join(own)}: your own, in place of the default")
        listing = "".join(f"\n    {line.removesuffix(': ')}" for line in lines)
        function.__doc__ = f"{inspect.getdoc(function) or ''}\n{listing}".strip()
        return function

    return decorate


_Base = TypeVar("_Base", bound="Configurable")


class Configurable(base.Algorithm):
    """The base of an algorithm with declared hyperparameters. Each subclass is a frozen pytree."""

    discrete_only: ClassVar[bool] = True  # If not, other actions come with an `action_space`.
    agent_class: ClassVar[Callable[..., Any] | None] = None  # See `AlgorithmAgent`.
    _declarations: ClassVar[dict[str, Field]] = {}
    _written: ClassVar[dict[str, Any]] = {}  # This class's own declarations and new defaults.
    _derived: ClassVar[set[str]] = set()  # Attributes that are no part of this class's own code.

    num_actions: int  # With an `action_space`, the number of outputs that a policy needs.
    action_space: ActionSpace | None
    # What to divide each array of an observation by, or () if none is an image of integers.
    pixel_ranges: tuple[float, ...] = ()

    def __init_subclass__(cls) -> None:
        """Gathers the declarations of all its bases, and leaves each default as an attribute."""
        bases = [x for x in reversed(cls.__mro__[1:]) if issubclass(x, Configurable)]
        inherited = {name for ancestor in bases for name in ancestor._declarations}
        cls._written = written_in(cls, inherited)
        fields: dict[str, Field] = {}
        for ancestor in (*bases, cls):
            for name, x in ancestor._written.items():
                fields[name] = x if isinstance(x, Field) else fields[name]._replace(default=x)
        for name, field in fields.items():
            if field.default is not None or not field.is_place:
                fields[name] = field._replace(default=field.check(_keyword(name), field.default))
            setattr(cls, name, fields[name].default)
        cls._declarations, cls._derived = fields, {"_declarations", "_derived", *fields}
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def __init__(self, action_spec: base.Spec | int, /, **values: Any) -> None:
        """Takes the actions or their number, and any hyperparameters or own code by name."""
        if isinstance(action_spec, int):
            action_spec = specs.DiscreteArray(action_spec)
        discrete = self.discrete_only or spaces.is_discrete(action_spec)
        space = None if discrete else ActionSpace.of(action_spec)
        num_actions = space.num_outputs if space else spaces.num_actions(action_spec)
        vars(self).update(num_actions=num_actions, action_space=space)
        self._set(values)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"An algorithm never changes. Use configure({name}=...) for a copy.")

    def configure(self, /, **values: Any) -> Self:
        """Returns a copy with these hyperparameters, after checking their names and values."""
        configured = copy.copy(self)
        configured._set(values)
        return configured

    def check_together(self) -> None:
        """Raises a ValueError if values that are valid alone do not fit each other."""

    @classmethod
    def declared(cls) -> dict[str, Field]:
        return {name: field for name, field in cls._declarations.items() if not field.is_place}

    @classmethod
    def settable(cls) -> list[str]:
        """Returns the names that `--set` takes."""
        names = list(cls.declared())
        return [*names, "network"] if "own_network" in cls._declarations else names

    @classmethod
    def changed(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Returns those of these values that are not the defaults."""
        defaults = {name: field.default for name, field in cls.declared().items()}
        return {name: x for name, x in values.items() if x != defaults.get(name)}

    def hyperparameters(self) -> dict[str, Any]:
        """Returns those that are in use. A network that has a name is one of them."""
        unused = self._unused()
        values = {name: getattr(self, name) for name in self.declared() if name not in unused}
        return values | given(**{key: naming.name_of(x) for key, x in self._own_values().items()})

    def own_code(self) -> dict[str, Any]:
        """Returns the user's own functions and agents that no name stands for, by keyword."""
        return {key: x for key, x in self._own_values().items() if not naming.name_of(x)}

    def fitted_to(self, obs_spec: base.Spec) -> Self:
        """Returns a copy that knows which observations are pixels, as does any torso of it."""
        fitted = copy.copy(self)  # Any agents that it was given have their own ranges already.
        vars(fitted)["pixel_ranges"] = pixel_ranges(obs_spec)
        if isinstance(torso := self._own_values().get("network"), Torso):
            return fitted.configure(network=torso.fitted_to(obs_spec))
        return fitted

    def with_pixel_ranges(self, ranges: tuple[float, ...]) -> Self:
        """Returns a copy with these, as have the agents that it was given."""

        def is_member(node: Any) -> bool:
            return isinstance(node, Configurable) and node is not self

        changed = jax.tree.map(
            lambda x: x.with_pixel_ranges(ranges) if is_member(x) else x, self, is_leaf=is_member
        )
        vars(changed)["pixel_ranges"] = ranges
        return changed

    def with_num_envs(self, num_envs: int) -> Self:
        changed = copy.copy(self)
        vars(changed)["num_envs"] = num_envs
        return changed

    def per_env(self, steps: int) -> int:
        """Returns each environment's share of a number of steps, rounded up."""
        return -(-steps // self.num_envs)

    def scaled(self, observations: base.Observation) -> base.Observation:
        """Returns observations as floats, with integer pixels as numbers up to 1."""
        return as_float(observations, self.pixel_ranges)

    def as_base(self, ancestor: type[_Base]) -> _Base:
        """Returns an ancestor's algorithm, with this one's values of its hyperparameters."""
        narrowed = object.__new__(ancestor)
        vars(narrowed).update({name: getattr(self, name) for name in ancestor._names()})
        return narrowed

    def _set(self, values: dict[str, Any]) -> None:
        declared, places = self.declared(), self._own_places()
        for keyword, value in values.items():
            if keyword not in declared | places:
                raise ValueError(explain_unknown("hyperparameter", keyword, declared))
            name = places.get(keyword, keyword)
            if value is not None or keyword in declared:
                vars(self)[name] = self._declarations[name].check(keyword, value)
        for name, keyword in self._unused().items():
            if name in values:
                raise ValueError(f"{name} has no effect with your own {keyword}. Drop it.")
        self.check_together()

    @classmethod
    def _own_places(cls) -> dict[str, str]:
        """Maps each keyword for own code to its field, as `network` to `own_network`."""
        return {_keyword(name): name for name, x in cls._declarations.items() if x.is_place}

    def _own_values(self) -> dict[str, Any]:
        return given(**{key: getattr(self, name) for key, name in self._own_places().items()})

    def _unused(self) -> dict[str, str]:
        """Maps each hyperparameter that own code has replaced to the keyword of that code."""
        unused: dict[str, str] = {}
        for keyword, value in self._own_values().items():
            field = self._declarations[self._own_places()[keyword]]
            spared = field.spared if isinstance(value, Torso) else ()
            unused |= {name: keyword for name in field.replaces or () if name not in spared}
        return unused

    @classmethod
    def _names(cls) -> dict[str, bool]:
        """Says of each attribute whether it is traced."""
        traced = {name: field.traced for name, field in cls._declarations.items()}
        given = "num_actions", "action_space", "pixel_ranges", "num_envs"
        return dict.fromkeys(given, False) | traced

    def _flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        names = self._names()
        leaves = [getattr(self, name) for name in names if names[name]]
        return leaves, tuple((name, getattr(self, name)) for name in names if not names[name])

    @classmethod
    def _unflatten(cls, static: tuple[Any, ...], leaves: Any) -> Self:
        algorithm = object.__new__(cls)
        traced = [name for name, is_traced in cls._names().items() if is_traced]
        vars(algorithm).update([*static, *zip(traced, leaves, strict=True)])
        return algorithm


def _keyword(name: str) -> str:
    return name.removeprefix("own_")
