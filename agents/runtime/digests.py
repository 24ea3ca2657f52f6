"""A digest of a user's classes and functions, which have no file if they come from a notebook.

It covers their bytecode and all that they refer to: closures, global values, and the user's other
functions. So it is the same in a new kernel, and changes with any edit that could change a result.
"""

import contextlib
import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

import jax
import numpy as np

from ..parts.hyperparameters import Configurable
from . import snapshots

_MAX_DEPTH = 50


class Findings(NamedTuple):
    digest: str
    modules: set[str]  # Those that the objects draw on, unless they are known to be a library's.


def of_objects(objects: list[Any]) -> Findings:
    walk, digest = _Walk(), hashlib.sha256()
    for token in walk.tokens(objects, _MAX_DEPTH):
        digest.update(token.encode(errors="replace") + b"\0")
    return Findings(digest.hexdigest(), walk.modules)


class _Walk:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._seen: dict[int, Any] = {}

    def tokens(self, thing: Any, depth: int) -> Iterator[str]:
        if isinstance(thing, (types.FunctionType, type, list, dict)) or hasattr(thing, "__dict__"):
            if id(thing) in self._seen:
                return
            self._seen[id(thing)] = thing
        text, parts = self._describe(thing)
        yield text
        for part in parts if depth else ():
            yield from self.tokens(part, depth - 1)

    def _describe(self, thing: Any) -> tuple[str, list[Any]]:
        """Returns text for what a thing is, and the other things that it holds."""
        match thing:
            case types.FunctionType():
                return self._describe_function(thing)
            case types.CodeType():  # Line numbers are left out.
                imports = (x for x in dis.get_instructions(thing) if x.opname == "IMPORT_NAME")
                self.modules.update(instruction.argval for instruction in imports)
                return thing.co_code.hex(), [thing.co_names, thing.co_consts]
            case type() if self._is_users(thing.__module__):
                members = [
                    (name, member)
                    for name, member in sorted(_body_of(thing).items())
                    if not name.startswith(("__", "_abc_"))
                    or isinstance(member, types.FunctionType)
                ]
                return "class", [*thing.__bases__, *members]
            case type() | types.ModuleType():
                return thing.__name__, []
            case property():
                return "property", [thing.fget]
            case functools.cached_property():
                return "property", [thing.func]
            case functools.partial():
                return "partial", [thing.func, thing.args, thing.keywords]
            case types.MethodType():
                return "method", [thing.__func__, thing.__self__]
            case tuple() | list():
                return f"sequence of {len(thing)}", [type(thing), *thing]
            case Mapping():
                return f"mapping of {len(thing)}", list(thing.items())
            case Set():
                return repr(sorted(map(repr, thing))), []
            case np.ndarray() | jax.Array() if not jax.dtypes.issubdtype(
                thing.dtype, jax.dtypes.prng_key
            ):
                return hashlib.sha256(np.asarray(thing).tobytes()).hexdigest(), [thing.shape]
        if self._is_users(type(thing).__module__):
            return "instance", [type(thing), getattr(thing, "__dict__", None)]
        if wrapped := getattr(thing, "__wrapped__", None):  # By `jit` or `staticmethod`, say.
            return "wrapper", [wrapped]
        return (type(thing).__name__ if " at 0x" in (text := repr(thing)) else text), []

    def _describe_function(self, function: types.FunctionType) -> tuple[str, list[Any]]:
        closure = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is still empty.
                closure.append(cell.cell_contents)
        if not self._is_users(function.__globals__.get("__name__", "")):
            return function.__name__, closure  # An optimiser's settings lie in its closure.
        names = _names_in(function.__code__)
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        for module in [x for x in (*used, *closure) if isinstance(x, types.ModuleType)]:
            if self._is_users(module.__name__):
                used += [vars(module)[name] for name in names if name in vars(module)]
        defaults = function.__defaults__, function.__kwdefaults__
        return "function", [function.__code__, defaults, *closure, *used]

    def _is_users(self, module: str) -> bool:
        path = getattr(sys.modules.get(module), "__file__", None)
        if module != "__main__" and snapshots.is_library(module, path):
            return False
        self.modules.add(module)
        return True


def _body_of(cls: type) -> dict[str, Any]:
    """An algorithm's class also holds inherited defaults, which are no part of its code."""
    derived = {"_declarations", *cls._declarations} if issubclass(cls, Configurable) else set()
    return {name: x for name, x in vars(cls).items() if name not in derived}


def _names_in(code: types.CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for one in inner for name in _names_in(one))]
