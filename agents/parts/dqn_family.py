"""The base of DQN, through which it and its variants take Rainbow's hyperparameters as options.

The rule: one of the zoo's algorithms that is given an option gives way to its counterpart in
`dqn_options`, which is Rainbow with the other improvements off. That holds for a keyword, and for
a line in the body of a subclass. A fork of `dqn.py` has only what it declares.
"""

import importlib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from ..base import Spec
from .hyperparameters import Configurable

__all__ = ["Base"]

# Each option, with its value in plain DQN.
_SWITCHES = {
    "double": False,
    "replay": "uniform",
    "dueling": False,
    "n_step": 1,
    "distributional": False,
    "two_hot": False,
    "noisy": False,
}
_OPTIONS = _SWITCHES | {  # These matter only while one of those is on.
    "priority_exponent": 0.5,
    "importance_exponent": 0.4,
    "annealing_steps": 100_000,
    "num_atoms": 51,
    "v_max": None,
    "num_bins": 31,
    "squashed_mean": False,
    "max_value": 1e5,
    "value_unit": 1.0,
    "initial_noise": 0.5,
}
_RAINBOWS_PARTS = ("replay_buffer", "support")  # Plain DQN would never call a subclass's own.


class Base(Configurable):
    improvement: ClassVar[str | None] = None  # The switch that a variant's own code stands for.

    def __init_subclass__(cls) -> None:
        lacking = _asked_for_in(cls)
        if lacking and _builds_on_ours(cls):
            bases = tuple(map(with_options, cls.__bases__))
            if bases == cls.__bases__:
                raise ValueError(_explain_lack(cls, lacking[0]))
            cls.__bases__ = bases
        super().__init_subclass__()

    def __new__(cls, /, *arguments: Any, **values: Any) -> Self:
        return super().__new__(_class_for(cls, values))

    def __init__(self, action_spec: Spec | int, /, **values: Any) -> None:
        super().__init__(action_spec, **_declared_among(type(self), values))

    def configure(self, /, **values: Any) -> Any:
        algorithm = object.__new__(_class_for(type(self), values))
        vars(algorithm).update(vars(self))
        return super(Base, algorithm).configure(**_declared_among(type(algorithm), values))

    def hyperparameters(self) -> dict[str, Any]:
        """States the options too, so that runs with and without one can be set side by side."""
        return super().hyperparameters() | implied_options(type(self))

    @classmethod
    def settable(cls) -> list[str]:
        return [*super().settable(), *implied_options(cls)]

    @classmethod
    def changed(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        implied = implied_options(cls).items()
        return {k: x for k, x in super().changed(values).items() if (k, x) not in implied}


def with_options(kind: type) -> Any:
    """Returns the counterpart of one of the zoo's algorithms, and any other class as it is."""
    return _counterparts().get(kind, kind) if issubclass(kind, Base) else kind


def without_options(kind: type) -> type:
    """Undoes `with_options`."""
    if kind.__module__.endswith(".agents.dqn_options"):
        return next(ours for ours, other in _counterparts().items() if other is kind)
    return kind


def implied_options(kind: Any) -> dict[str, Any]:
    """Returns the options that a subclass of our DQN lacks, with the values that describe it."""
    if not _builds_on_ours(kind):
        return {}
    values = _OPTIONS | ({kind.improvement: True} if kind.improvement else {})
    declared = kind.declared()
    return {name: x for name, x in values.items() if name not in declared}


def _asked_for_in(kind: type) -> list[str]:
    """Returns the options that a class's body sets, and that neither it nor a base implements."""
    declared = {name for name, x in vars(kind).items() if hasattr(x, "default")}
    if declared.issuperset(_SWITCHES):  # It is Rainbow, or a fork of that.
        return []
    wanted = {*_SWITCHES, *_RAINBOWS_PARTS, *(_OPTIONS.keys() - declared)}
    return [x for x in vars(kind) if x in wanted and not hasattr(super(kind, kind), x)]


def _class_for(kind: type, values: Mapping[str, Any]) -> Any:
    changed = [name for name, x in implied_options(kind).items() if values.get(name, x) != x]
    if changed and with_options(kind) is not kind:
        return with_options(kind)
    if switched := [name for name in changed if name in _SWITCHES]:
        raise ValueError(_explain_lack(kind, switched[0]))
    return kind


def _declared_among(kind: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the options that a class lacks. `_class_for` has seen to it that they are off."""
    implied = implied_options(kind)
    return {name: x for name, x in values.items() if name not in implied}


def _explain_lack(kind: type, name: str) -> str:
    ours = next(x for x in kind.__mro__ if x in _counterparts())
    other = with_options(ours)
    return (
        f"{kind.__name__} builds on {ours.__module__}.Algorithm, which has no {name}. For "
        f"Rainbow's options, change that base to {other.__module__}.{other.__name__}."
    )


def _builds_on_ours(kind: type) -> bool:
    return issubclass(kind, Base) and issubclass(kind, _agent("dqn").Algorithm)


def _counterparts() -> dict[type, type]:
    return _agent("dqn_options").WITH_OPTIONS


def _agent(name: str) -> Any:
    """Imports a module only when it is needed, as it imports this one."""
    return importlib.import_module(f"..{name}", __package__)
