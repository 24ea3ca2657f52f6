"""The digest of objects in memory, such as a notebook's class, which has no file to hash.

It is the hash of their pickle, less what differs from one kernel to the next. So it covers all that
a worker would get: the user's functions and classes, and each value that they refer to.
"""

import contextlib
import dis
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from . import generators
from .imports import is_library, path_of


class Fingerprint(cloudpickle.Pickler):
    def __init__(self, thing: Any) -> None:
        hashed = hashlib.sha256()
        super().__init__(SimpleNamespace(write=hashed.update), protocol=4)
        self.fast = True  # Or it would matter whether two equal texts are one object.
        self.members: dict[tuple[str, str], Any] = {}  # Those it uses of the user's modules.
        self.modules: set[str] = set()  # Those that it refers to, or that its functions import.
        self.generators: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        self.dump(thing)
        self.digest = hashed.hexdigest()

    def persistent_id(self, thing: Any) -> Any:
        """Pickle asks this of each object, and takes any answer but None in the object's place."""
        if type(thing) in (str, bytes, int, float, bool, tuple):
            return None
        # Each run seeds a generator anew, and one may be None until it is first used.
        if thing is None or isinstance(thing, generators.KINDS):
            self.generators += [thing] if thing else []
            return "None"
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing
        match thing:
            case FunctionType():
                return self._of_function(thing)
            case type():
                return self._of_class(thing)
            case CodeType():
                names = thing.co_names, thing.co_varnames, thing.co_argcount
                return thing.co_code, thing.co_exceptiontable, thing.co_consts, names
            case ModuleType():
                self._note(thing.__name__, path_of(thing))
                return thing.__name__
            case set() | frozenset():
                return tuple(sorted(Fingerprint(x).digest for x in thing))
        return self._of_other(thing)

    def _of_function(self, function: FunctionType) -> Any:
        scope, values = function.__globals__, []
        for cell in function.__closure__ or ():  # An optimiser's settings lie here.
            with contextlib.suppress(ValueError):  # The cell is still empty.
                values.append(cell.cell_contents)
        if not self._note(module := scope.get("__name__", ""), scope.get("__file__"), function):
            return module.partition(".")[0], function.__code__.co_qualname, *values
        steps = list(_instructions(function.__code__))
        self.modules |= {x.argval for x in steps if x.opname == "IMPORT_NAME"}
        names = dict.fromkeys(x.argval for x in steps if x.opcode in dis.hasname)
        read = dict.fromkeys(x.argval for x in steps if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        values += [scope[x] for x in read if x in scope and not x.startswith("__")]
        for place, used in enumerate(values):  # It grows, as a module may hold further ones.
            is_new = isinstance(used, ModuleType) and not any(x is used for x in values[:place])
            if is_new and self._note(used.__name__, path_of(used)):
                members = {(used.__name__, x): vars(used)[x] for x in names if x in vars(used)}
                self.members |= members
                values += members.values()
        return function.__code__, function.__defaults__, function.__kwdefaults__, *values

    def _of_class(self, cls: type) -> Any:
        if not self._note(cls.__module__, path_of(sys.modules.get(cls.__module__)), cls):
            return cls.__module__.partition(".")[0], cls.__qualname__
        derived = {"_abc_impl", *vars(cls).get("_derived", ())}  # See `Configurable`.
        return cls.__bases__, *(
            (name, member)
            for name, member in sorted(vars(cls).items())
            if name not in derived and (name[:2] != "__" or isinstance(member, FunctionType))
        )

    def _of_other(self, thing: Any) -> Any:
        if type(thing) in (list, dict) or type(thing) in self.dispatch_table:
            return None
        if "__wrapped__" in (members := getattr(thing, "__dict__", {})):  # By `jax.jit`, say.
            own = [x for x in members.values() if isinstance(x, FunctionType)]
            return members["__wrapped__"], *(x for x in own if not is_library(x.__module__, None))
        try:
            return name if isinstance(name := thing.__reduce_ex__(4), str) else None
        except Exception:  # Such as a lock, which has no value to hash.
            return type(thing)

    def _note(self, module: str, path: str | None, member: Any = None) -> bool:
        """Says whether a module is the user's."""
        if is_library(module, path):
            return False
        if module != "__main__" and path_of(sys.modules.get(module)):
            self.modules.add(module)
            if member and getattr(sys.modules[module], name := member.__name__, None) is member:
                self.members[module, name] = member
        return True


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _instructions(inner) if isinstance(inner, CodeType) else ()
