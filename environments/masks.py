"""Sees to it that no action is taken which a mask of valid actions forbids."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from dm_env import specs

from ..networks.pure import MASK

NOT_DISCRETE = (
    f"An {MASK} can be obeyed only with one discrete action. Number the combinations of this "
    "action's parts and give a mask of those, or take the mask out."
)
_WAY_OUT = (
    f"An agent obeys the entry {MASK!r} at the top of an observation, if it was built for a spec "
    "with that entry and its algorithm respects masks."
)


@functools.cache
def names_a_mask(key: Any) -> bool:
    return bool(re.fullmatch(r"(?i)((legal|valid)_?)?actions?_?masks?", str(key)))


def find(tree: Any, field: str = "observation") -> Iterator[tuple[str, Any]]:
    """Yields the name and value of each mask in an observation or its spec, at any depth."""
    if isinstance(tree, Mapping):
        parts = list(tree.items())
    elif isinstance(tree, (list, tuple)):
        parts = list(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    else:
        return
    for key, part in parts:
        if isinstance(key, str) and names_a_mask(key) and part is not None:
            yield f"{field}[{key!r}]", part
        else:
            yield from find(part, f"{field}[{key!r}]")


def check_can_be_obeyed(obs_spec: Any, respects_masks: bool) -> None:
    """Compiled code cannot refuse an action, so there an agent must be known to read each mask."""
    for name, _ in find(obs_spec):
        if not (respects_masks and name == f"observation[{MASK!r}]"):
            raise ValueError(
                f"The environment gives {name}, which this agent may not obey. {_WAY_OUT}"
            )


def check_obeyed(observation: Any, action: Any, action_spec: Any = None) -> None:
    """Refuses an action that a mask in an observation forbids."""
    if not isinstance(observation, np.ndarray):
        for name, mask in find(observation):
            check_against(name, mask, action, action_spec, _WAY_OUT)


def check_against(name: str, given: Any, action: Any, action_spec: Any, way_out: str) -> None:
    """A mask that allows nothing allows everything. Several integers have theirs end to end."""
    mask = np.ravel(np.hstack(given) if isinstance(given, tuple) else given)
    if isinstance(action_spec, specs.BoundedArray) and action_spec.dtype.kind in "iu":
        low, high = (
            np.broadcast_to(x, action_spec.shape).ravel()
            for x in (action_spec.minimum, action_spec.maximum)
        )
        starts = np.append(0, np.cumsum(high.astype(int) - low + 1))
    elif np.ndim(action) == 0 and np.asarray(action).dtype.kind in "iu":
        low, starts = np.zeros(1, int), np.array([0, max(len(mask), action + 1)])
    else:
        raise ValueError(f"The environment gives {name}. {NOT_DISCRETE}")
    if len(mask) != starts[-1] or mask.dtype.kind not in "biuf" or not (mask >= 0).all():
        raise ValueError(
            f"{name} is {given}, but an {MASK} must have a 1 for each allowed action and a 0 "
            "for each other."
        )
    for own, choice in zip(np.split(mask, starts[1:-1]), np.ravel(action) - low, strict=True):
        if own.any() and not own[int(choice)]:
            raise ValueError(f"The agent chose action {action}, which {name} forbids. {way_out}")
