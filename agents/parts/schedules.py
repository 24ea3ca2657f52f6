"""Values that change with the step count."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

__all__ = ["jittable", "linear"]


def linear(start: Any, end: Any, steps: int, step: Any) -> Any:
    """Goes from `start` to `end` in this many steps, and stays there. With 0 steps it is `end`."""
    return optax.linear_schedule(start, end, steps)(jnp.float32(step)) if steps else end


def jittable(name: str, schedule: Callable[[Any], Any]) -> Callable[[jax.Array], jax.Array]:
    """Traces a schedule if JAX can. Plain Python, with `if` or `max`, is called on the host."""
    if not callable(schedule) or np.shape(schedule(1)) != ():
        raise ValueError(f"{name} must map a step count to a number, but it is {schedule!r}.")

    def traced(step: jax.Array) -> jax.Array:
        # As a float, so that a power of the step cannot overflow where Python's would not.
        return jnp.float32(schedule(step.astype(jnp.float32)))

    def on_host(step: jax.Array) -> jax.Array:
        result = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(lambda step: np.float32(schedule(int(step))), result, step)

    try:
        jax.eval_shape(traced, jax.ShapeDtypeStruct((), jnp.int32))
    except Exception:  # It works on an int, so whatever went wrong is due to tracing.
        return on_host
    return traced
