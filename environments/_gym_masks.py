"""The masks of valid actions that a Gymnasium environment gives beside its observations."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from dm_env import specs

from ..networks.pure import MASK
from . import masks, values

# Stable Baselines asks an environment for its mask by the first of these.
_MEMBERS = ("action_masks", "action_mask", "valid_action_mask")
_WAY_OUT = (
    f"An {MASK} is obeyed only if it is at the top of info from the first reset on, or in the "
    "observation_space."
)


class GymMasks:
    """The mask that is there at the first reset joins the observations. Any other is enforced."""

    def __init__(self, environment: Any, action_spec: Any, info: Mapping[str, Any]) -> None:
        self._action_spec, self._read_member = action_spec, _member_reader(environment)
        self._unshown: list[tuple[str, Any]] = []
        self.spec: specs.Array | None = None
        masks.warn_of_others(info, "info")
        if (mask := self._main(info)) is None:
            return
        if isinstance(action_spec, specs.DiscreteArray):
            shape = (action_spec.num_values,)
        elif np.iterable(mask) and not any(map(np.ndim, mask)):
            shape = (len(list(mask)),)
        else:
            raise values.BadEnvironmentError(masks.NOT_DISCRETE)
        self.spec = specs.Array(shape, bool)
        self._copy = values.copier(specs.BoundedArray(shape, float, 0, np.inf), MASK)

    def joined_spec(self, obs_spec: Any) -> Any:
        return obs_spec if self.spec is None else {"observation": obs_spec, MASK: self.spec}

    def joined(self, converted: Any, given: Any, info: Mapping[str, Any]) -> Any:
        """Takes an observation, as converted and as it was given. Returns what an agent sees."""
        main, shown = self._main(info), dict(masks.find(converted))
        found = [*masks.find(given), *masks.find(info, "info"), (MASK, main)]
        self._unshown = [
            (name, mask)
            for name, mask in found
            if mask is not None and name not in shown and not (self.spec and mask is main)
        ]
        if self.spec is None:
            return converted
        mask = np.ones(self.spec.shape) if main is None else self._copy(main)
        return {"observation": converted, MASK: np.array(mask, bool)}

    def check_obeyed(self, action: Any) -> None:
        for name, mask in self._unshown:
            masks.check_against(name, mask, action, self._action_spec, _WAY_OUT)

    def _main(self, info: Mapping[str, Any]) -> Any:
        mask = next((value for key, value in info.items() if masks.names_a_mask(key)), None)
        return self._read_member() if mask is None else mask


def _member_reader(environment: Any) -> Callable[[], Any]:
    """Returns a function that reads the environment's own attribute or method, if it has one."""
    for name in _MEMBERS:
        with contextlib.suppress(AttributeError, TypeError):
            if not callable(member := environment.get_wrapper_attr(name)):
                return lambda: environment.get_wrapper_attr(name)
            inspect.signature(member).bind()  # Taxi's needs a state.
            return member
    return lambda: None
