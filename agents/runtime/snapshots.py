"""The text of a user's modules, as it was when a command began.

Runs import it in place of the files. So an edit in mid-sweep changes none of them, a worker needs
no copy on its disk, and the digest in a run's record is that of the code that really ran.
"""

import ast
import contextlib
import hashlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import psutil


class Source(NamedTuple):
    path: Path
    text: bytes

    def parse(self) -> ast.Module:
        try:
            return ast.parse(self.text, self.path.name)
        except (SyntaxError, ValueError) as error:
            raise ValueError(f"{self.path} is no valid Python: {error}.") from error


class Snapshot(importlib.abc.MetaPathFinder):
    """Holds these modules, and all others of the user's that they import.

    `file` gives a name to a module that is known by its path. Its neighbours can be imported, and
    so can the modules in `folder`.
    """

    def __init__(
        self,
        names: Iterable[str] = (),
        file: tuple[str, Path] | None = None,
        folder: Path | None = None,
    ) -> None:
        importlib.invalidate_caches()
        self.sources: dict[str, Source] = {}
        self._folders = [str(folder)] if folder else []
        if file:
            name, path = file
            self._folders = [str(path.parents[path.name == "__init__.py"])]
            self._add(name, Source(path, path.read_bytes()))
        for name in names:
            self._gather(name)

    def including(self, name: str, folder: Path) -> "Snapshot":
        """Returns a copy with one more module, which may lie in that folder."""
        larger = Snapshot()
        larger.sources, larger._folders = dict(self.sources), [*self._folders, str(folder)]
        larger._gather(name)
        return larger

    def digest(self, *more: str) -> str:
        """Comments, layout and line endings do not count."""
        texts = sorted(ast.unparse(source.parse()) for source in self.sources.values())
        return hashlib.sha256("\0".join([*texts, *more]).encode(errors="replace")).hexdigest()

    @contextlib.contextmanager
    def importable(self) -> Iterator[None]:
        """Lets `import` find these modules, and afterwards gives the process its own ones back."""
        if self in sys.meta_path:
            yield
            return
        theirs = {name: sys.modules[name] for name in self.sources if name in sys.modules}
        if not all(_is_unedited(module, self.sources[name]) for name, module in theirs.items()):
            for name in theirs:
                del sys.modules[name]
        # Kept, as classes that were made anew for each leg would be compiled anew too.
        ours = _imported.setdefault(frozenset(self.sources.items()), {})
        sys.modules.update({name: ours[name] for name in ours if name not in sys.modules})
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self.sources.keys() & sys.modules.keys():
                if isinstance((module := sys.modules.pop(name)).__loader__, _Loader):
                    ours[name] = module
            sys.modules.update(theirs)

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None:
            return None
        # On another machine the module may lie elsewhere, beside data that it reads.
        if (
            not source.path.exists()
            and (local := PathFinder.find_spec(name, path))
            and local.origin
        ):
            source = source._replace(path=Path(local.origin))
        return importlib.util.spec_from_file_location(name, source.path, loader=_Loader(source))

    def _add(self, name: str, source: Source) -> None:
        self.sources[name] = source
        package = name if source.path.name == "__init__.py" else name.rpartition(".")[0]
        for node in ast.walk(source.parse()):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._gather(alias.name)
            elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(
                package
            ):
                origin = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                for alias in node.names:
                    self._gather(f"{origin}.{alias.name}")

    def _gather(self, name: str) -> None:
        """Adds a module and the packages above it, if they are the user's. It runs none of them."""
        parent, _, last = name.rpartition(".")
        if parent:
            self._gather(parent)
        if name in self.sources or name == "__main__" or is_library(name, None):
            return
        if not parent:
            spec = self._find_top(name)
        elif (above := self.sources.get(parent)) and above.path.name == "__init__.py":
            spec = PathFinder.find_spec(last, [str(above.path.parent)])
        else:
            return
        if spec and spec.origin is None and spec.submodule_search_locations:  # A plain folder.
            path = Path(next(iter(spec.submodule_search_locations)), "__init__.py")
        else:
            path = Path((spec and spec.origin) or "")
        if path.suffix == ".py" and not is_library(name, str(path)):
            self._add(name, Source(path.absolute(), path.read_bytes() if path.exists() else b""))

    def _find_top(self, name: str) -> ModuleSpec | None:
        beside = PathFinder.find_spec(name, self._folders)
        if beside and beside.origin:
            return beside
        with contextlib.suppress(ValueError):  # It is imported already, and has no spec.
            return importlib.util.find_spec(name) or beside
        return None


def is_library(module: str, path: str | None) -> bool:
    installed = {"site-packages", "dist-packages"} & set(Path(path or "").parts)
    return bool(installed) or module.partition(".")[0] in {*sys.stdlib_module_names, "bsuite_zoo"}


_imported: dict[frozenset[tuple[str, Source]], dict[str, ModuleType]] = {}


class _Loader(importlib.abc.SourceLoader):
    def __init__(self, source: Source) -> None:
        self._source = source

    def get_filename(self, fullname: str) -> str:
        return str(self._source.path)

    def get_data(self, path: str) -> bytes:
        return self._source.text if path == str(self._source.path) else Path(path).read_bytes()


def _is_unedited(module: ModuleType, source: Source) -> bool:
    """Says whether a module that was imported the usual way is sure to have this text."""
    if not (path := getattr(module, "__file__", None)):
        return True
    older = os.path.isfile(path) and os.path.getmtime(path) < psutil.Process().create_time()
    return older and Path(path).read_bytes() == source.text
