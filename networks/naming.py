"""Finds the network that a text names, so that a command line and a record can hold one."""

import dataclasses
import importlib
import os
import sys
from collections.abc import Callable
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
    return network.name if isinstance(network, (Torso, _Named)) else None


def module_in(text: str) -> str | None:
    """Returns the module of "my_module:fn" or "my_module.py:fn"."""
    return text.rpartition(":")[0].removesuffix(".py") or None


def find(text: str) -> Callable[..., Any]:
    if (place := module_in(text)) is None:
        if text.lower() not in _SHIPPED:
            problem = explain_unknown("network", text, _SHIPPED)
            raise ValueError(f"{problem} For your own, write my_module:my_function.")
        return _SHIPPED[text.lower()]
    if not all(part.isidentifier() for part in place.split(".")):
        raise ValueError(
            f"{text!r} is no my_module:my_function. For folder/nets.py, write folder.nets."
        )
    sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(place)
    except ImportError as error:
        raise ValueError(f"Cannot import the network {text!r}: {error}.") from error
    finally:
        del sys.path[-1 - sys.path[::-1].index(os.getcwd())]
    attribute = text.rpartition(":")[2]
    if not callable(found := getattr(module, attribute, None)):
        valid = [name for name, x in vars(module).items() if callable(x) and name[0] != "_"]
        raise ValueError(explain_unknown(f"network in {place}", attribute, valid))
    return (
        dataclasses.replace(found, name=text) if isinstance(found, Torso) else _Named(found, text)
    )
