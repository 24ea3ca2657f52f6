"""The values that an agent shows, and whether its rewards could ever have added up to them."""

from typing import Any, NamedTuple

import dm_env
import numpy as np

from ...agents import AlgorithmAgent
from ...agents.runtime import playing

_NAMES = "q_values", "value"
_FAR = 10  # Times the most that is possible.
_LEAST_REWARD = 1.0  # A new network's values, and a prior's, are of this size whatever it is paid.


class Runaway(NamedTuple):
    name: str
    size: float
    possible: float

    def __str__(self) -> str:
        return (
            f"{self.name} reached {self.size:.2g}, where the rewards so far allow at most "
            f"{self.possible:,.0f}"
        )

    def warning(self, run: Any) -> str:
        return (
            f"In {run}, {self}. The agent may be diverging, or bootstrapping from terminal steps. "
            "`bsuite-zoo check` looks for such a bug."
        )


def shown(agent: Any, timestep: dm_env.TimeStep) -> dict[str, np.ndarray]:
    """Returns an algorithm's recorded values, or what another agent's like methods give."""
    if isinstance(agent, AlgorithmAgent):
        outputs = playing.outputs(agent.stepper, timestep)
        return {name: outputs[name] for name in _NAMES if name in outputs}
    methods = {name: getattr(agent, name, None) for name in _NAMES}
    try:
        return {
            k: np.array(x(timestep.observation), float) for k, x in methods.items() if callable(x)
        }
    except Exception:  # A method of that name is no promise of what it takes.
        return {}


def runaway(agent: Any, backend: Any) -> Runaway | None:
    """Looks at an algorithm's values at the backend's `timestep`."""
    if not isinstance(agent, AlgorithmAgent) or (timestep := backend.timestep) is None:
        return None
    discount, steps = getattr(agent.algorithm, "discount", 1), agent.stepper.steps
    horizon = (
        min(1 / (1 - discount), steps) if isinstance(discount, float) and discount < 1 else steps
    )
    possible = max(backend.largest_reward, _LEAST_REWARD) * max(horizon, 1)
    sizes = {name: float(abs(x).max()) for name, x in shown(agent, timestep).items()}
    return next((Runaway(k, x, possible) for k, x in sizes.items() if x > _FAR * possible), None)
