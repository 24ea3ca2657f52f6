"""A user's agent, environment or network, as it was when a command began, for any machine."""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import importlib
import io
import os
import pickle
import re
import secrets
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import jax

from . import generators, imports
from .fingerprints import Fingerprint
from .imports import Modules, Source

Pick = Callable[[ModuleType], Any]  # Finds in a module what was meant.

FROM_FILE = "_file_"  # Starts the name of a module that is known by its path.
_MOST_KEPT = 32


class Loaded(NamedTuple):
    """One copy of the code."""

    thing: Any
    modules: Modules
    members: list[Any]  # Its globals, classes and their attributes.

    @property
    def generators(self) -> list[Any]:
        return [x for x in self.members if isinstance(x, generators.KINDS)]

    def adopt(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Returns them as instances of this copy's classes, since `isinstance` knows no others."""
        classes = {_key_of(x): x for x in self.members if isinstance(x, type)}
        pickler = cloudpickle.Pickler(content := io.BytesIO())
        pickler.persistent_id = lambda x: key if (key := _key_of(x)) in classes else None
        pickler.dump(dict(settings))
        unpickler = _Copier(io.BytesIO(content.getvalue()))
        unpickler.persistent_load = classes.get  # type: ignore[method-assign]
        return unpickler.load()


@dataclasses.dataclass(frozen=True, eq=False)
class CodeRef:
    """Files travel as text, and what has no file by cloudpickle.

    A class that is pickled by value would no longer be a pytree, if it had been registered as one.
    """

    entry: Callable[[], tuple[Any, list[Any]]]  # Gives the thing, and members that came with it.
    files: Mapping[str, Source] = dataclasses.field(default_factory=dict)  # By module.
    folders: Sequence[str] = ()
    digest: str | None = None  # None for a library's code.
    stamp: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))

    def load(self) -> Loaded:
        """Returns the copy that this process keeps, so that runs share what JAX has compiled."""
        return _loaded[self.stamp] if self.stamp in _loaded else _keep(self, self.load_anew())

    def load_anew(self) -> Loaded:
        """Returns a copy whose modules' globals no other run has changed."""
        with (modules := Modules(self.files, self.folders)).importable():
            return _load(self.entry, modules)

    def after(self, use: Callable[[Loaded], Any]) -> tuple["CodeRef", Any]:
        """Returns it with the files that this call goes on to import, and the call's result."""
        modules, loaded = Modules(self.files, self.folders), self.load()
        modules.loaded |= loaded.modules.loaded
        with modules.recording({}, ()):
            result = use(loaded._replace(modules=modules))
        if not (new := [x for name, x in modules.files.items() if name not in self.files]):
            return self, result
        digest = f"{self.digest or ''}+{digest_of(new)[:16]}"
        return CodeRef(self.entry, modules.files, self.folders, digest), result

    def importable(self) -> contextlib.AbstractContextManager[None]:
        return self.load().modules.importable()

    def place_of(self, error: BaseException) -> str | None:
        """Returns such as "my_agent.py, line 8"."""
        paths = {str(source.path) for source in self.files.values()}
        frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename in paths]
        return f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else None


def named(place: str, pick: Pick) -> CodeRef:
    """Takes a file, the folder of a package, or a module, which may lie in the current folder."""
    path, files = Path(place).expanduser(), {}
    if is_module(place):
        module, folders = place, [*_folders, os.getcwd()]
    else:
        path = path.resolve()
        module, folders = FROM_FILE + re.sub(r"\W", "_", path.stem), [str(path.parent)]
        files[module] = Source.read(path / "__init__.py" if path.is_dir() else path)
    entry = functools.partial(_import, module, place, pick)
    with (modules := Modules(files, folders)).recording({}, ()):
        loaded = _load(entry, modules)
    digest = digest_of(modules.files.values()) if modules.files else None
    _keep(reference := CodeRef(entry, modules.files, folders, digest), loaded)
    return reference


def given(thing: Any, pick: Pick | None = None, needs: Sequence[str] = ()) -> CodeRef:
    """Takes an object as it is in memory. It `needs` modules that it knows only by their names.

    One that a module defines is the same as its name, if `pick` says how to find it there.
    """
    found, folders = Fingerprint(thing), [*_folders, os.getcwd()]
    modules = Modules({}, folders)
    with modules.recording(imports.users_modules(), [*found.modules, *needs]):
        as_on_disk = _are_as_on_disk(found.members)
    if as_on_disk and pick and (module := home_of(thing)):
        entry = functools.partial(_import, module, module, pick)
        digest = digest_of(modules.files.values()) if modules.files else None
        return CodeRef(entry, modules.files, folders, digest)
    if not as_on_disk:
        warnings.warn(
            f"{', '.join(sorted({module for module, _ in found.members}))} in memory is not as in "
            "the file. It runs as it is in memory. For the file's code, reload it.",
            stacklevel=1,
        )
    edited = [] if as_on_disk else [sys.modules[x] for x in found.modules & sys.modules.keys()]
    pickled = _dumps((thing, found.generators), [x for x in edited if x.__name__ in modules.files])
    digest = digest_of(modules.files.values(), found.digest)
    return CodeRef(functools.partial(_unpickle, pickled), modules.files, folders, digest)


def of_library(thing: Any) -> CodeRef:
    """Stands for an object that needs nothing of the user's, or never leaves this process."""
    return CodeRef(functools.partial(tuple, (thing, [])))


def split(text: str) -> tuple[str, str | None]:
    """Takes "my_file.py:Name" apart. A path may have a colon of its own."""
    place, _, attribute = text.rpartition(":")
    return (place, attribute) if place and re.fullmatch(r"\w+", attribute) else (text, None)


def is_module(place: str) -> bool:
    return all(part.isidentifier() for part in place.split(".")) and not place.endswith(".py")


def home_of(thing: Any, wrapper: Any = None) -> str | None:
    """Returns the module from which a class or function, or its wrapper, can be imported."""
    module = sys.modules.get(name := getattr(thing, "__module__", ""))
    is_there = getattr(module, getattr(thing, "__name__", ""), None) is (wrapper or thing)
    return name if is_there and name != "__main__" and imports.path_of(module) else None


def digest_of(files: Iterable[Source], *more: str) -> str:
    """Comments, layout and line endings do not count."""
    texts = sorted(ast.unparse(source.parse()) for source in files)
    return hashlib.sha256("\0".join([*texts, *more]).encode(errors="replace")).hexdigest()


@contextlib.contextmanager
def looking_in(folder: Path) -> Iterator[None]:
    """Meanwhile, modules are sought in this folder first."""
    _folders.append(str(folder.absolute()))
    try:
        yield
    finally:
        _folders.pop()


_folders: list[str] = []
_loaded: dict[str, Loaded] = {}


def _keep(reference: CodeRef, loaded: Loaded) -> Loaded:
    if len(_loaded) >= _MOST_KEPT:
        del _loaded[next(iter(_loaded))]
    _loaded[reference.stamp] = loaded
    return loaded


def _load(entry: Callable[[], tuple[Any, list[Any]]], modules: Modules) -> Loaded:
    with generators.restored(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Overriding environment")  # As each copy registers it.
        generators.seed_global(0)  # What a module draws must not depend on which run came before.
        thing, members = entry()
    members = members + [x for module in modules.loaded.values() for x in vars(module).values()]
    classes = [x for x in members if isinstance(x, type) and x.__module__ in modules.loaded]
    return Loaded(thing, modules, members + [x for cls in classes for x in vars(cls).values()])


def _key_of(cls: Any) -> tuple[str, str] | None:
    return (cls.__module__.removeprefix(FROM_FILE), cls.__name__) if isinstance(cls, type) else None


def _import(module: str, place: str, pick: Pick) -> tuple[Any, list[Any]]:
    try:
        imported = importlib.import_module(module)
    except Exception as error:  # It is the user's, and may raise anything.
        kind = f"{type(error).__name__}: " * (type(error) is not ValueError)
        raise ValueError(f"Cannot import {place}: {kind}{error}") from error
    return pick(imported), []


def _are_as_on_disk(members: Mapping[tuple[str, str], Any]) -> bool:
    """They are not if the user has changed a module in memory, or its file since importing it."""
    with (
        contextlib.suppress(Exception),
        generators.restored(),
        warnings.catch_warnings(action="ignore"),
    ):
        fresh = [getattr(importlib.import_module(module), name) for module, name in members]
        return Fingerprint(fresh).digest == Fingerprint([*members.values()]).digest
    return False


def _dumps(thing: Any, by_value: list[ModuleType]) -> bytes:
    with contextlib.ExitStack() as stack:
        for module in by_value:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return cloudpickle.dumps(thing)
        except Exception as error:
            raise ValueError(
                f"{thing[0]!r} cannot be sent to a worker: {error}. Put it in a file."
            ) from error


def _unpickle(content: bytes) -> tuple[Any, list[Any]]:
    thing, members = (copier := _Copier(io.BytesIO(content))).load()
    return thing, members + copier.classes


class _Copier(pickle.Unpickler):
    """Makes new classes, where cloudpickle would rewrite those that this process has."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: list[type] = []

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)

        def copy(*parts: Any) -> type:
            original, new = found(*parts), found(*parts[:-2], None, parts[-1])  # Without its id.
            is_pytree = jax.tree_util.is_tree_node  # A copy would lose a registration as one.
            self.classes.append(original if is_pytree(original) and not is_pytree(new) else new)
            return self.classes[-1]

        return copy if name == "_make_skeleton_class" else found
