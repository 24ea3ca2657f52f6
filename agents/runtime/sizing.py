"""The memory that an agent needs, worked out from shapes before any of it is taken."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.extend import core

from ...checks import memory

SMALLER = "Make the agent's batch, replay, ensemble, search or network smaller."
_WORTH_COMPILING = memory.GB


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Needs:
    state: int  # The bytes of one copy of what passes from step to step.
    working: int  # The bytes that a step takes besides, while it runs.

    def require(self) -> None:
        device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        memory.require(self.state + self.working, "The agent", SMALLER, device)


def size_of(tree: Any) -> int:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype"))
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in arrays)


def outline(step: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """Returns the shapes of a step's results, and the bytes that it works in.

    Only XLA knows which intermediate arrays exist at once, or at all. Asking takes a compilation,
    so it is left out where they are small even together, or far too large.
    """
    traced, results = jax.make_jaxpr(step, return_shape=True)(*arguments)
    sizes = [0, *_intermediate_sizes(traced.jaxpr)]
    if sum(sizes) < _WORTH_COMPILING or max(size_of(arguments), max(sizes) / 2) > memory.total():
        return results, max(sizes)
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in traced.in_avals]
    compiled = jax.jit(core.jaxpr_as_fun(traced)).lower(*shapes).compile()
    analysis = compiled.memory_analysis()
    return results, analysis.temp_size_in_bytes if analysis else max(sizes)


def _intermediate_sizes(jaxpr: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        yield size_of([variable.aval for variable in equation.outvars])
        for inner in core.jaxprs_in_params(equation.params):
            yield from _intermediate_sizes(inner)
