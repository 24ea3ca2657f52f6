"""Finds the arrays that an agent can act and be inspected without: replay and optimiser state."""

from typing import Any

import jax
from jax.extend import core

from ...replay import bucketed, prioritised, uniform
from ..base import AgentState
from . import bundles, driver, named_arrays
from .stepper import Stepper

_REPLAYS = (uniform.Ring, prioritised.Buffer, bucketed.Buffer)


def inessential(stepper: Stepper) -> list[str]:
    """Returns the names of those parts of its state. Each can start afresh as a whole.

    A buffer that greedy acting reads, such as the generalist's table, loses only its replays.
    """
    algorithm, carry = jax.eval_shape(bundles.unpack, stepper.bundle)
    read = _read_by_acting(algorithm, carry, stepper)

    def is_unread(name: str) -> bool:
        return not any(named_arrays.is_under(one, name) for one in read)

    def is_replay(node: Any) -> bool:
        return isinstance(node, _REPLAYS)

    nodes = jax.tree.leaves_with_path(carry, is_leaf=is_replay)
    names = [(named_arrays.name_of(path), node) for path, node in nodes]
    candidates = ["state/buffer"]
    # What a planner reads shows only with its simulator, so any buffer but a replay may count.
    if stepper.algorithm.needs_simulator or not is_unread("state/buffer"):
        candidates = [name for name, node in names if is_replay(node)]
    candidates += [
        "".join(name.partition("/opt_state")[:2]) for name, _ in names if "/opt_state/" in name
    ]
    return sorted(filter(is_unread, set(candidates)))


def _read_by_acting(algorithm: Any, carry: driver.Carry, stepper: Stepper) -> list[str]:
    def act(carry: driver.Carry, algorithm: Any) -> Any:
        state: AgentState = carry.state
        key = driver.key_for(carry.root, driver.Purpose.EVALUATE, 0)
        timestep = driver.blank(stepper.obs_spec)
        return algorithm.act_greedily(state, key, timestep), algorithm.recorded_outputs(
            state, timestep
        )

    names = [named_arrays.name_of(path) for path, _ in jax.tree.leaves_with_path(carry)]
    jaxpr = jax.make_jaxpr(act)(carry, algorithm).jaxpr
    operands = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    used = {x for x in operands if isinstance(x, core.Var)}
    return [name for name, variable in zip(names, jaxpr.invars, strict=False) if variable in used]
