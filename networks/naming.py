"""Finds the network that a text names, so that a command line and a record can hold one."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..checks.names import explain_unknown
from .torsos import Torso, cnn, layer_norm_mlp

_SHIPPED = {str(torso.name): torso for torso in (cnn, layer_norm_mlp)}


@dataclasses.dataclass(frozen=True)
class _Named:
    __wrapped__: Callable[..., Any]  # Which lends it its signature.
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)


def name_of(network: Any) -> str | None:
    """Returns the text by which a network can be found, if there is one."""
    return network.name if isinstance(network, (Torso, _Named)) else None


def module_in(text: str) -> str | None:
    """Returns the module of "my_module:fn" or "my_module.py:fn"."""
    return text.rpartition(":")[0].removesuffix(".py") or None


def find(text: str) -> Callable[..., Any]:
    """Returns the network of this name, which `name_of` then knows."""
    place, attribute = module_in(text), text.rpartition(":")[2]
    if place is None:
        if text.lower() not in _SHIPPED:
            problem = explain_unknown("network", text, _SHIPPED)
            raise ValueError(f"{problem} For your own, write my_module:my_function.")
        return _SHIPPED[text.lower()]
    if not all(part.isidentifier() for part in place.split(".")):
        raise ValueError(
            f"{text!r} is no my_module:my_function. For folder/nets.py, write folder.nets."
        )
    try:
        module = _import(place)
    except ImportError as error:
        raise ValueError(f"Cannot import the network {text!r}: {error}.") from error
    found = getattr(module, attribute, None)
    if not callable(found):
        valid = [name for name, x in vars(module).items() if callable(x) and name[0] != "_"]
        raise ValueError(explain_unknown(f"network in {place}", attribute, valid))
    if isinstance(found, Torso):
        return dataclasses.replace(found, name=text)
    return _Named(found, text)


def _import(name: str) -> ModuleType:
    """Looks in the working folder too, which an installed command does not have on its path."""
    folder = os.getcwd()
    if folder in sys.path:
        return importlib.import_module(name)
    sys.path.append(folder)
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(folder)
