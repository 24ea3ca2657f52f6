"""Hyperparameters as frozen pytrees: declared with a default and a range, checked on the host."""

import dataclasses
import difflib
import math
import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import numpy as np

from . import _specs


class Kind(NamedTuple):
    """A range of values."""

    expected: str
    convert: Callable[[Any], Any]
    allows: Callable[[Any], bool]
    # A traced value is a leaf of the pytree, so changing it needs no new compilation.
    traced: bool

    def check(self, name: str, value: Any) -> Any:
        """Returns the value as a plain Python object, or raises a ValueError."""
        try:
            plain = self.convert(value)
            # Python would take "0.1" and True for numbers.
            same_sort = not isinstance(value, (str, bool)) or isinstance(plain, (str, bool))
            if same_sort and self.allows(plain):
                return plain
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"{name} must be {self.expected}, not {value!r}.")


def _whole(value: Any) -> int:
    """Accepts 1e4 as well as 10000."""
    return int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)


def _sizes(value: Any) -> tuple[int, ...]:
    return tuple(_whole(size) for size in np.atleast_1d(value).tolist())


def _flag(value: Any) -> bool:
    return bool(value) if value in (False, True) else value


def choice(*names: str) -> Kind:
    expected = f"{', '.join(names[:-1])} or {names[-1]}"
    return Kind(expected, str, lambda name: name in names, traced=False)


FLAG = Kind("true or false", _flag, lambda x: isinstance(x, bool), traced=False)
FRACTION = Kind("a number from 0 to 1", float, lambda x: 0 <= x <= 1, traced=True)
PROBABILITY = Kind("a number above 0 and at most 1", float, lambda x: 0 < x <= 1, traced=True)
POSITIVE = Kind("a number above 0", float, lambda x: 0 < x < math.inf, traced=True)
NON_NEGATIVE = Kind("a number from 0 up", float, lambda x: 0 <= x < math.inf, traced=True)
COUNT = Kind("a whole number from 1 to 2**31 - 1", _whole, lambda n: 1 <= n < 2**31, traced=False)
SIZE = Kind("a whole number from 0 to 2**31 - 1", _whole, lambda n: 0 <= n < 2**31, traced=False)
LAYERS = Kind("layer widths such as 64,64", _sizes, lambda x: min(x) >= 1, traced=False)
SEED = Kind("a whole number from 0 to 2**32 - 1", _whole, lambda n: 0 <= n < 2**32, traced=False)


def hyperparameter(kind: Kind, meaning: str, *, default: Any) -> Any:
    """Declares a field that users may set by name, and that is saved and recorded."""
    metadata = {"kind": kind, "meaning": meaning, "static": not kind.traced}
    return dataclasses.field(default=default, metadata=metadata)


def part(**options: Any) -> Any:
    """Declares a static field that is no hyperparameter, such as a user's network."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(hyperparameter, part))
@dataclasses.dataclass(frozen=True, eq=False)
class Hyperparameters:
    """The base of our algorithms. Each subclass becomes a frozen dataclass and a pytree."""

    num_actions: int = part()

    def __init_subclass__(cls, **defaults: Any) -> None:
        """Takes new defaults for inherited hyperparameters, as in `class B(A, discount=0.9)`."""
        for name, default in defaults.items():
            bases = [base for base in cls.__bases__ if issubclass(base, Hyperparameters)]
            inherited = next(base.declared()[name] for base in bases if name in base.declared())
            cls.__annotations__[name] = inherited.type
            setattr(cls, name, dataclasses.field(default=default, metadata=inherited.metadata))
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    @classmethod
    def for_actions(cls, action_spec: Any) -> Self:
        """Returns the defaults, and refuses actions that the algorithm cannot take."""
        return cls(_specs.num_actions(action_spec))

    @classmethod
    def declared(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls) if "kind" in field.metadata}

    def values(self) -> dict[str, Any]:
        """Returns the hyperparameters in use."""
        unused = {name for names in self.replaced().values() for name in names}
        return {name: getattr(self, name) for name in self.declared() if name not in unused}

    def using(self) -> Self:
        """Returns a copy with a user's functions, which subclasses take by name."""
        return self

    def replaced(self) -> dict[str, tuple[str, ...]]:
        """Names each of a user's functions in use, with the hyperparameters that it overrides."""
        return {}

    def configure(self, /, **values: Any) -> Self:
        """Returns a copy with these hyperparameters, after checking their names and values."""
        declared = self.declared()
        for name, value in values.items():
            if name not in declared:
                raise ValueError(explain_unknown("hyperparameter", name, declared))
            for function, overridden in self.replaced().items():
                if name in overridden:
                    raise ValueError(f"{name} has no effect with your own {function}. Drop it.")
            values[name] = declared[name].metadata["kind"].check(name, value)
        configured = dataclasses.replace(self, **values)
        configured.check_together()
        return configured

    def check_together(self) -> None:
        """Raises a ValueError if values that are valid alone do not fit each other."""


def explain_unknown(what: str, name: str, valid: Collection[str]) -> str:
    if not valid:
        return f"Unknown {what} {name!r}: there are none."
    nearest = difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0)[0]
    return f"Unknown {what} {name!r}. The nearest is {nearest!r}; choose from {', '.join(valid)}."
