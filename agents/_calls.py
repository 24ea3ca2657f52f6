"""The jitted calls of an `AlgorithmAgent`. Each takes `held`: its (algorithm, carry), bundled."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

from . import _bundle, _driver, _mailbox, _specs
from ._bundle import Bundle, Layout
from ._driver import Carry, Purpose
from .base import AgentState, Metrics


@dataclasses.dataclass(frozen=True)
class _Shapes:
    """What fixes an agent's shapes, in a form that `jit` can hash and cannot confuse."""

    algorithm: Layout
    observations: Layout
    bounds: str
    num_actions: int
    obs_spec: Any = dataclasses.field(compare=False)


def init(algorithm: Any, seed: int, obs_spec: Any, num_actions: int) -> Bundle:
    # Left to JAX, a rate would be float64 under `jax_enable_x64`, and promote the parameters.
    tree = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.float32 if isinstance(leaf, float) else None),
        _driver.as_pytree(algorithm),
    )
    layouts = _bundle.layout_of(tree), _bundle.layout_of(obs_spec)
    shapes = _Shapes(
        *layouts, repr([*map(_specs.to_json, jax.tree.leaves(obs_spec))]), num_actions, obs_spec
    )
    try:
        return jax.block_until_ready(_init(jax.tree.leaves(tree), _driver.root_key(seed), shapes))
    except jax.errors.JaxRuntimeError as error:
        if "memory" not in str(error).lower():
            raise
        raise MemoryError(
            "The agent does not fit in memory. Make its replay, ensemble or network smaller."
        ) from error


@functools.partial(jax.jit, static_argnums=2)
def _init(leaves: list[Any], root: jax.Array, shapes: _Shapes) -> Bundle:
    algorithm = shapes.algorithm.structure.unflatten(leaves)
    carry = _driver.init(algorithm, root, shapes.obs_spec, specs.DiscreteArray(shapes.num_actions))
    return _bundle.pack((algorithm, carry))


def update_and_act(held: Bundle, message: Bundle) -> tuple[list[jax.Array], jax.Array]:
    """Returns the new arrays of `held`, and [*action, whether the losses are finite].

    One program serves every kind of request, so results cannot depend on how calls were paired.
    """
    updating, transition = _mailbox.transition(message)
    acting, timestep = _mailbox.timestep(message)

    def observe(algorithm: Any, carry: Carry) -> tuple[Carry, jax.Array]:
        carry = _driver.observe(algorithm, carry, *transition)
        return carry, jnp.bool(algorithm.ready(carry.state))

    def learn(algorithm: Any, carry: Carry) -> tuple[Carry, jax.Array]:
        carry = _driver.learn(algorithm, carry)
        return carry, _driver.healthy(carry)

    def act(algorithm: Any, carry: Carry) -> tuple[Carry, jax.Array]:
        return _driver.act(algorithm, carry, timestep)

    held, ready = _once_if(updating, _on_held(observe), held, jnp.bool(0))
    held, healthy = jax.lax.cond(ready, _on_held(learn), lambda held: (held, jnp.bool(1)), held)
    held, action = _once_if(acting, _on_held(act), held, jnp.zeros_like(transition[1]))
    return held.arrays, jnp.append(action, healthy)


_Step = Callable[[Bundle], tuple[Bundle, jax.Array]]


def _on_held(function: Callable[[Any, Carry], tuple[Carry, jax.Array]]) -> _Step:
    def on_tree(tree: tuple[Any, Carry]) -> tuple[Any, jax.Array]:
        carry, result = function(*tree)
        return (tree[0], carry), result

    return lambda held: _bundle.modify(held, on_tree)


def _once_if(wanted: jax.Array, step: _Step, held: Bundle, default: Any) -> tuple[Bundle, Any]:
    """A `cond` written as a loop, because XLA compiles a small loop as one kernel."""
    _, held, result = jax.lax.while_loop(
        lambda loop: loop[0], lambda loop: (jnp.bool(0), *step(loop[1])), (wanted, held, default)
    )
    return held, result


def plan(held: Bundle, message: Bundle, simulator: Any) -> tuple[list[jax.Array], jax.Array]:
    """Returns the new arrays of `held`, and a privileged algorithm's action."""
    _, timestep = _mailbox.timestep(message)
    act = functools.partial(_driver.act, timestep=timestep, simulator=simulator)
    held, action = _on_held(act)(held)
    return held.arrays, action


@jax.jit
def act_greedily(
    held: Bundle, actor: Any, root: jax.Array, step: int, message: Bundle, simulator: Any = None
) -> tuple[jax.Array, Any]:
    """Acts with the given actor state, or with the agent's own if that is None."""
    algorithm, carry = _bundle.unpack(held)
    state = carry.state if actor is None else carry.state._replace(actor=actor)
    choose = getattr(algorithm, "act_greedily", algorithm.act)
    if simulator is not None:
        choose = functools.partial(algorithm.plan, simulator=simulator, greedy=True)
    _, timestep = _mailbox.timestep(message)
    return choose(state, _driver.key_for(root, Purpose.EVALUATE, step), timestep)[:2]


@jax.jit
def outputs(held: Bundle, actor: Any, timestep: dm_env.TimeStep) -> Metrics:
    """Returns the values or logits at a timestep that is yet to be acted on, if there are any."""
    algorithm, carry = _bundle.unpack(held)
    state = carry.state if actor is None else carry.state._replace(actor=actor)
    return algorithm._outputs(state, timestep) if hasattr(algorithm, "_outputs") else {}


@jax.jit
def counters(held: Bundle) -> Metrics:
    return _driver.counters(*_bundle.unpack(held))


@functools.partial(jax.jit, static_argnums=1)
def apply(held: Bundle, function: Callable[..., Any], *arguments: Any) -> Any:
    algorithm, carry = _bundle.unpack(held)
    return function(algorithm, carry.state.training, *arguments)


@jax.jit
def diagnose(held: Bundle) -> Metrics:
    """Is a program of its own, so that training is the same with and without it."""
    algorithm, carry = _bundle.unpack(held)
    if not hasattr(algorithm, "diagnose"):
        return {}
    key = _driver.key_for(carry.root, Purpose.DIAGNOSE, carry.observed)
    return _driver.checked_metrics("diagnose", algorithm.diagnose(carry.state, key))


@jax.jit
def copy_training(held: Bundle) -> Any:
    return jax.tree.map(jnp.copy, _bundle.unpack(held)[1].state.training)


@jax.jit
def copy_actor(held: Bundle) -> Any:
    return jax.tree.map(jnp.copy, _bundle.unpack(held)[1].state.actor)


@jax.jit
def copy_state(held: Bundle) -> AgentState:
    return jax.tree.map(jnp.copy, _bundle.unpack(held)[1].state)


@jax.jit
def with_state(held: Bundle, state: AgentState) -> Bundle:
    algorithm, carry = _bundle.unpack(held)
    return _bundle.pack(jax.tree.map(jnp.copy, (algorithm, carry._replace(state=state))))


@jax.jit
def with_leaves(held: Bundle, leaves: list[jax.Array]) -> Bundle:
    """Returns `held` with these leaves in its carry."""
    algorithm, carry = _bundle.unpack(held)
    return _bundle.pack((algorithm, jax.tree.unflatten(jax.tree.structure(carry), leaves)))


@jax.jit
def status(held: Bundle) -> tuple[Metrics, jax.Array, jax.Array]:
    """Returns the latest metrics, the SGD steps and the environment steps."""
    _, carry = _bundle.unpack(held)
    return carry.metrics, carry.learned, carry.observed
