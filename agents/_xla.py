"""Settings for JAX on a CPU. They change how fast a program runs, not what it does.

The first two hold for the whole process, and only if JAX has not computed anything yet.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import jax

# An agent needs each result at once, so handing the call to another thread only adds delay.
with contextlib.suppress(AttributeError):  # This JAX no longer has the option.
    jax.config.update("jax_cpu_enable_async_dispatch", False)

# XLA compiles a loop that touches little memory as one kernel, not as dozens of tiny ones. Before
# JAX 0.12 its limit is too low for a step of an agent, and only this variable can raise it.
_FLAGS = os.environ.get("XLA_FLAGS", "")
if jax.__version_info__ < (0, 12) and "xla_backend_extra_options" not in _FLAGS:
    _LIMIT = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=262144"
    os.environ["XLA_FLAGS"] = f"{_FLAGS} {_LIMIT}".strip()


@functools.cache
def jit_in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    """Jits a function that consumes its first argument, with XLA's options for a tight loop."""
    options: dict[str, Any] = {
        "xla_cpu_copy_insertion_use_region_analysis": True,  # A closer search for needless copies.
        "xla_cpu_prefer_vector_width": 512,  # Where the CPU has it.
    }
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # This XLA no longer has one of them.
        options = {}
    return jax.jit(function, donate_argnums=0, compiler_options=options)
