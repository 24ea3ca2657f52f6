"""Settings for JAX on a CPU, which make small programs faster.

JAX takes the first two only for a whole process, and only before it has computed anything. Setting
the environment variable BSUITE_ZOO_KEEP_JAX_SETTINGS=1 leaves both as they are.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

import jax

_Options = tuple[tuple[str, Any], ...]

_TIGHT_LOOP: _Options = (
    ("xla_cpu_copy_insertion_use_region_analysis", True),  # A closer search for needless copies.
    ("xla_cpu_prefer_vector_width", 512),  # Where the CPU has it.
    ("xla_cpu_parallel_codegen_split_count", 1),  # A worker has one thread to compile with.
    ("xla_llvm_disable_expensive_passes", True),  # They gain these loops nothing.
)
_OLDER_EMITTERS: _Options = (("xla_cpu_use_fusion_emitters", False),)
_UNOPTIMISED: _Options = (
    ("xla_backend_optimization_level", 0),
    ("xla_llvm_disable_expensive_passes", True),
    ("xla_cpu_parallel_codegen_split_count", 1),
    *_OLDER_EMITTERS,
)


def _configure_process() -> None:
    # An agent needs each result at once, so handing the call to another thread only adds delay.
    with contextlib.suppress(AttributeError):  # This JAX no longer has the option.
        jax.config.update("jax_cpu_enable_async_dispatch", False)

    # XLA compiles a loop that touches little memory as one kernel, not as dozens of tiny ones.
    # Before JAX 0.12 its limit is too low for a step of an agent, and `jit` cannot raise it.
    flags = os.environ.get("XLA_FLAGS", "").strip()
    names_a_file = flags and not flags.startswith("--")
    if jax.__version_info__ < (0, 12) and not (
        names_a_file or "xla_backend_extra_options" in flags
    ):
        limit = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=262144"
        os.environ["XLA_FLAGS"] = f"{flags} {limit}".strip()


if os.environ.get("BSUITE_ZOO_KEEP_JAX_SETTINGS", "0") in ("", "0"):
    _configure_process()


@functools.cache
def jit_in_place(
    function: Callable[..., Any], quick_to_compile: bool = False
) -> Callable[..., Any]:
    """Jits a function that consumes its first argument, with XLA's options for a tight loop."""

    @functools.wraps(function)
    def at_fixed_precision(*arguments: Any) -> Any:
        if jax.default_backend() == "cpu":  # It has only one.
            return function(*arguments)
        with jax.default_matmul_precision(matmul_precision()):
            return function(*arguments)

    options = _known(_TIGHT_LOOP + _OLDER_EMITTERS if quick_to_compile else _TIGHT_LOOP)
    return jax.jit(at_fixed_precision, donate_argnums=0, compiler_options=options)


def jit_unoptimised(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Is for a function that runs briefly, and outside any other. It compiles thrice as fast."""

    @functools.cache
    def jitted() -> Any:  # Not yet on import, as asking XLA starts it.
        return jax.jit(function, compiler_options=_known(_UNOPTIMISED), **options)

    return lambda *arguments: jitted()(*arguments)


@functools.cache
def _known(options: _Options) -> dict[str, Any]:
    """Leaves out those that this XLA no longer has."""
    known = {}
    for name, value in options:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known


def matmul_precision() -> str:
    """Is full float32, unless the user has told JAX otherwise. An accelerator would use less."""
    return jax.config.values["jax_default_matmul_precision"] or "highest"
