"""Imports a user's modules apart from all others, so that two files with one name are two modules.

The first import is an ordinary one, which notes the text of each of the user's files that it loads.
Later ones, on any machine, run those texts.
"""

import ast
import builtins
import contextlib
import functools
import importlib.abc
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

# These count as libraries even as checkouts, since a second copy would have other classes.
_LIBRARIES = {*sys.stdlib_module_names, "bsuite_zoo", "bsuite", "dm_env", "gymnasium", "gymnax"}
_LIBRARIES |= {"chex", "distrax", "haiku", "jax", "mctx", "optax", "rlax"}
_PACKAGE = "__init__.py"


class Source(NamedTuple):
    path: Path
    text: bytes

    @classmethod
    def read(cls, path: Path) -> "Source":
        """A plain folder is a package with an empty text."""
        return cls(path.absolute(), path.read_bytes() if path.exists() else b"")

    def parse(self) -> ast.Module:
        try:
            return ast.parse(self.text, self.path.name)
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"{self.path} is no valid Python: {error}.") from error


@functools.cache
def is_library(module: str, path: str | None) -> bool:
    return module.partition(".")[0] in _LIBRARIES or (module != "__main__" and _is_installed(path))


def path_of(module: Any) -> str | None:
    """Returns its file, or where the `__init__.py` of a plain folder would be."""
    members = getattr(module, "__dict__", {})
    folder = None if members.get("__file__") else next(iter(members.get("__path__", ())), None)
    return str(Path(folder, _PACKAGE)) if folder else members.get("__file__")


def users_modules() -> dict[str, Path]:
    """Returns the files of those that this process has imported."""
    names = (name for name in list(sys.modules) if not is_library(name, None))
    paths = {name: path_of(sys.modules[name]) for name in names if not name.endswith("_main__")}
    return {name: Path(x) for name, x in paths.items() if x and _is_users(name, x)}


class Modules(importlib.abc.MetaPathFinder):
    """One copy of the modules with these `files`. `folders` come first for any other import.

    They are in `sys.modules` only while they are `importable`, and in `loaded` for good.
    """

    def __init__(self, files: Mapping[str, Source], folders: Sequence[str] = ()) -> None:
        self.files, self._folders = dict(files), folders
        self.loaded: dict[str, ModuleType] = {}
        self._known: Mapping[str, Path] | None = None  # Is None unless it is recording.

    @contextlib.contextmanager
    def importable(self, hidden: Sequence[str] = ()) -> Iterator[None]:
        """Lets `import` find these modules, and afterwards gives the process its own ones back."""
        if _active[-1:] == [self] or not (self.files or self._folders or hidden):
            yield
            return
        theirs = {x: sys.modules.pop(x) for x in (*self.files, *hidden) if x in sys.modules}
        path = list(sys.path)
        sys.modules.update(self.loaded)
        sys.path[:0] = self._folders
        sys.meta_path.insert(0, self)
        _active.append(self)
        try:
            yield
        finally:
            _active.pop()
            sys.meta_path.remove(self)
            sys.path[:] = path + [x for x in sys.path if x not in path and _is_installed(str(x))]
            for name in self.files:
                sys.modules.pop(name, None)
            sys.modules.update(theirs)

    @contextlib.contextmanager
    def recording(self, known: Mapping[str, Path], later: Sequence[str]) -> Iterator[None]:
        """Adds to `files` what is imported meanwhile, and what that will import `later`.

        A module that is `known` is read from that file, wherever else its name might lead.
        """
        importlib.invalidate_caches()
        self._known = known
        try:
            with self.importable(hidden=[*users_modules()]):
                yield
                wanted, scanned = list(later), set[str]()
                while wanted or (scanned != self.files.keys()):
                    for name in wanted:
                        self._read(name)
                    new = self.files.keys() - scanned
                    wanted = [x for name in new for x in _imports_in(name, self.files[name])]
                    scanned |= new
        finally:
            self._known = None

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if self._known is not None and _active[-1:] == [self]:
            self._read(name)
        if _active[-1:] != [self] or name not in self.files:
            return None
        file = str(self.files[name].path)
        if not Path(
            file
        ).parent.exists():  # Another machine may have it elsewhere, beside its data.
            file = _origin(PathFinder.find_spec(name.rpartition(".")[2], path)) or file
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, self))

    def import_within(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """Is these modules' `__import__`, so that an import inside a function finds them too."""
        top = name.partition(".")[0]
        is_own = level or top in self.files or top not in sys.modules
        with self.importable() if is_own else contextlib.nullcontext():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _read(self, name: str) -> None:
        """Adds a module and the packages above it, if they are the user's. It runs none of them."""
        parent, _, last = name.rpartition(".")
        if parent:
            self._read(parent)
        if name in self.files or name in sys.modules or is_library(name, None):
            return
        if self._known and name in self._known:
            path = str(self._known[name])
        elif not parent:
            others = (x for x in sys.meta_path if not isinstance(x, Modules))
            path = _origin(next(filter(None, (x.find_spec(name, None) for x in others)), None))
        elif parent in self.files and (above := self.files[parent].path).name == _PACKAGE:
            path = _origin(PathFinder.find_spec(last, [str(above.parent)]))
        else:
            return
        if _is_users(name, path):
            self.files[name] = Source.read(Path(path))


_active: list[Modules] = []


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, modules: Modules) -> None:
        super().__init__(name, path)
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._modules.files[fullname].parse(), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._modules.import_within}
        super().exec_module(module)
        self._modules.loaded[self.name] = module


def _imports_in(name: str, source: Source) -> Iterator[str]:
    package = name if source.path.name == _PACKAGE else name.rpartition(".")[0]
    for node in ast.walk(source.parse()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # It reaches above the top package.
                origin = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                yield from (f"{origin}.{alias.name}" for alias in node.names)


def _origin(spec: ModuleSpec | None) -> str:
    if spec and not spec.origin and spec.submodule_search_locations:
        return str(Path(next(iter(spec.submodule_search_locations)), _PACKAGE))
    return (spec and spec.origin) or ""


def _is_users(module: str, path: str) -> bool:
    return path.endswith(".py") and not is_library(module, path)


def _is_installed(path: str | None) -> bool:
    return bool({"site-packages", "dist-packages"} & set(Path(path or "").parts))
