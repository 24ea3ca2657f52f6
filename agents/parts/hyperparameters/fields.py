"""The ways to declare a hyperparameter or a place for own code, and their reading from a class."""

import difflib
import functools
import inspect
import numbers
import re
from collections.abc import Callable, Collection, Iterator
from types import CodeType
from typing import Any, NamedTuple

import haiku as hk
import jax

from ....checks import kinds
from ....checks.kinds import Kind
from ....checks.names import nearest
from ....networks import Torso, naming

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
    replaces: tuple[str, ...] | None = None  # None for a hyperparameter. See `own`.
    spared: tuple[str, ...] = ()  # Those of `replaces` that stay in use with a `Torso`.

    @property
    def is_place(self) -> bool:
        """Says whether it is a place for a user's code, and so no hyperparameter."""
        return self.replaces is not None


def custom(kind: Kind, default: Any, meaning: str = "", *, traced: bool = False) -> Any:
    """Declares a hyperparameter of any kind."""
    return Field(default, kind.check, traced, meaning)


number = functools.partial(custom, kinds.NUMBER, traced=True)
fraction = functools.partial(custom, kinds.FRACTION, traced=True)
probability = functools.partial(custom, kinds.PROBABILITY, traced=True)
positive = functools.partial(custom, kinds.POSITIVE, traced=True)
non_negative = functools.partial(custom, kinds.NON_NEGATIVE, traced=True)
size = functools.partial(custom, kinds.SIZE)
flag = functools.partial(custom, kinds.FLAG)
layers = functools.partial(custom, kinds.LAYERS)


def count(default: int, meaning: str = "", *, least: int = 1, most: int | None = None) -> Any:
    expected = f"a whole number from {least} to {most or '2**31 - 1'}"
    kind = Kind(expected, kinds.WHOLE.convert, lambda n: least <= n <= (most or 2**31 - 1))
    return custom(kind, default, meaning)


def choice(*names: str) -> Any:
    """Declares one of several names. The first is the default."""
    return custom(kinds.choice(*names), names[0], kinds.choice(*names).expected)


def optional(field: Field) -> Any:
    """Lets a hyperparameter be None too, as in `optional(positive(None, "the limit, if any"))`."""
    return field._replace(check=lambda name, x: None if x is None else field.check(name, x))


def own(check: Callable[[str, Any], Any], *replaces: str, traced: bool = False) -> Any:
    """Declares a place for a user's own code, which puts some hyperparameters out of use.

    A field `own_x` is None unless the keyword `x` is given. Then it is `check("x", value)`.
    """
    return Field(None, check, traced, replaces=replaces)


def own_function(expected: str, *replaces: str) -> Any:
    def check(name: str, function: Any) -> Callable[..., Any]:
        if not callable(function):
            raise ValueError(f"{name} must be {expected}, not {function!r}.")
        return functools.partial(function)  # Which can be hashed, whatever the function is.

    return own(check, *replaces)


def own_network(*replaces: str, unless_torso: tuple[str, ...] = ()) -> Any:
    """Declares a place for a Haiku function, a `networks.Torso`, or the name of either."""
    plain = own_function("a Haiku function, untransformed, or a name such as cnn").check

    def check(name: str, network: Any) -> Any:
        if isinstance(network, str):
            network = naming.find(network)
        module = getattr(network, "__wrapped__", network)
        if isinstance(module, type) and issubclass(module, hk.Module):
            raise ValueError(
                f"{name} must be a function that calls {module.__name__}, not that class."
            )
        if isinstance(network, Torso) or naming.name_of(network):
            return network
        return plain(name, network)

    return Field(None, check, False, replaces=replaces + unless_torso, spared=unless_torso)


def own_optimizer(*replaces: str) -> Any:
    def check(name: str, optimizer: Any) -> Any:
        if not hasattr(optimizer, "update"):
            raise ValueError(f"{name} must be such as optax.adam(1e-3), not {optimizer!r}.")
        return optimizer

    return own(check, *replaces)


def own_memory() -> Any:
    """Declares the first state of a user's recurrent network."""
    return own(lambda _, memory: jax.tree.map(jax.numpy.asarray, memory), traced=True)


def written_in(cls: type, inherited: Collection[str]) -> dict[str, Any]:
    """Returns a `Field` for each declaration, and the new default of each inherited one.

    Refuses a line that looks like either, and would have no effect.
    """
    annotations, written = inspect.get_annotations(cls), {}
    members = {name for parent in cls.__bases__ for name in dir(parent)}
    for name, value in vars(cls).items():
        annotation = annotations.get(name)
        is_private = name.startswith("_")
        is_constant = name.isupper() or re.search("ClassVar|Final", str(annotation))
        if isinstance(value, Field) or name in inherited:
            written[name] = value
        elif not (name in members or is_private or is_constant or callable(value)):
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
    for member in (x for ancestor in cls.__mro__ for x in vars(ancestor).values()):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and name in _names_in(code):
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
