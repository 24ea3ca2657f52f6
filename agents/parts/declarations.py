"""Reads the hyperparameters that the body of an algorithm's class declares, or sets."""

import difflib
import inspect
import numbers
import re
from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any, NamedTuple

from ...checks import kinds
from ...checks.names import nearest

# What a plain declaration such as `tau: float = 0.03` stands for.
_KINDS = {
    "float": kinds.NUMBER,
    "int": kinds.WHOLE,
    "bool": kinds.FLAG,
    "str": kinds.TEXT,
    "tuple": kinds.LAYERS,
}


class Field(NamedTuple):
    default: Any
    check: Callable[[str, Any], Any]  # Maps a name and a value to the value to keep, or raises.
    traced: bool
    meaning: str = ""
    replaces: tuple[str, ...] | None = None  # None for a hyperparameter. See `hp.own`.
    spared: tuple[str, ...] = ()  # Those of `replaces` that stay in use with a `Torso`.


def optional(field: Field) -> Any:
    """Lets a hyperparameter be None too, as in `optional(positive(None, "the limit, if any"))`."""
    return field._replace(check=lambda name, x: None if x is None else field.check(name, x))


def written_in(cls: type, inherited: Collection[str]) -> dict[str, Any]:
    """Returns a `Field` for each declaration, and the new default of each inherited one.

    Refuses a line that looks like either, and would have no effect.
    """
    annotations, written = inspect.get_annotations(cls), {}
    known = {*inherited, *(name for base in cls.__bases__ for name in dir(base))}
    for name, value in vars(cls).items():
        if isinstance(value, Field) or name in inherited:
            written[name] = value
        elif name not in known and not name.startswith("_") and not name.isupper():
            annotation = annotations.get(name)
            if callable(value) or "ClassVar" in str(annotation) or "Final" in str(annotation):
                continue
            if inherited and isinstance(value, numbers.Real | str | tuple | list | None):
                _check_is_read(cls, name, inherited, annotated=annotation is not None)
            if annotation is not None:
                written[name] = _declared_by(annotation, value, f"{cls.__name__}.{name}")
    return written


def _declared_by(annotation: Any, default: Any, name: str) -> Field:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    types = set(re.findall(r"\w+", re.sub(r"(?i)tuple\[.*?]", "tuple", text)))
    may_be_none = default is None or types & {"None", "NoneType", "Optional"}
    plain, *others = types - {"None", "NoneType", "Optional", "Union", "typing"} or {""}
    if others or plain not in _KINDS:
        raise ValueError(
            f"{name} is annotated {text}, but a hyperparameter is a float, int, bool, str or "
            "tuple, or one of these | None. Declare another kind with hp.custom, or annotate a "
            "constant with ClassVar."
        )
    field = Field(default, _KINDS[plain].check, traced=plain == "float")
    return optional(field) if may_be_none else field


def _check_is_read(cls: type, name: str, inherited: Collection[str], annotated: bool) -> None:
    """An annotation says that the name is meant to be new, unless it is nearly an old one."""
    members = (x for ancestor in cls.__mro__ for x in vars(ancestor).values())
    functions = (getattr(x, "fget", None) or getattr(x, "func", x) for x in members)
    codes = (getattr(inspect.unwrap(x), "__code__", None) for x in functions)
    if any(name in _names_in(code) for code in codes if code):
        return
    if not annotated or difflib.get_close_matches(name.lower(), inherited, cutoff=0.85):
        raise ValueError(
            f"{cls.__name__} sets {name}, which it does not inherit and never reads. The nearest "
            f"hyperparameter is {nearest(name, inherited)!r}. Declare a new one as in "
            f"`{name} = hp.number(...)`, or annotate a constant with ClassVar."
        )


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
