"""Seeded dm_envs: bsuite's, the extra experiments' and Gymnasium's. The JAX twins are private."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .gym_adapter import from_gymnasium
    from .tasks import load

__all__ = ["from_gymnasium", "load"]

_MODULES = {"from_gymnasium": ".gym_adapter", "load": ".tasks"}


def __getattr__(name: str) -> Any:
    """Imports on first use, as scoring reads `catalogue` and must not wait for JAX."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
