"""The jitted calls of a `Stepper`. Each takes the bundle of its (algorithm, carry)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
from dm_env import specs

from ...formats import json_specs
from ..base import ActorState, AgentState, Algorithm, Metrics, Simulator, Spec
from . import bundles, driver, mailbox
from .bundles import Bundle, Layout
from .driver import Carry, Purpose
from .sizing import SMALLER, Needs


@dataclasses.dataclass(frozen=True)
class _Shapes:
    """What fixes an agent's shapes, in a form that `jit` can hash and cannot confuse."""

    algorithm: Layout
    observations: Layout
    bounds: str
    num_actions: int
    obs_spec: Spec = dataclasses.field(compare=False)


def init(algorithm: Algorithm, seed: int, obs_spec: Spec, num_actions: int) -> tuple[Bundle, Needs]:
    """Refuses an agent that would not fit in memory, before it takes any."""
    # Left to JAX, a rate would be float64 under `jax_enable_x64`, and promote the parameters.
    tree = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.float32 if isinstance(leaf, float) else None),
        algorithm,
    )
    layouts = bundles.layout_of(tree), bundles.layout_of(obs_spec)
    shapes = _Shapes(
        *layouts, repr([*map(json_specs.dump, jax.tree.leaves(obs_spec))]), num_actions, obs_spec
    )
    arguments = jax.tree.leaves(tree), driver.root_key(seed), shapes
    _init.eval_shape(*arguments)[1].require()
    try:
        return jax.block_until_ready(_init(*arguments))
    except jax.errors.JaxRuntimeError as error:
        if "memory" not in str(error).lower():
            raise
        raise MemoryError(f"The agent does not fit in the free memory. {SMALLER}") from error


@functools.partial(jax.jit, static_argnums=2)
def _init(leaves: list[Any], root: jax.Array, shapes: _Shapes) -> tuple[Bundle, Needs]:
    algorithm = shapes.algorithm.structure.unflatten(leaves)
    actions = specs.DiscreteArray(shapes.num_actions)
    carry, needs = driver.init(algorithm, root, shapes.obs_spec, actions)
    return bundles.pack((algorithm, carry)), needs


@jax.jit
def needs_of_planning(bundle: Bundle, twin: Any) -> Needs:
    algorithm, carry = bundles.unpack(bundle)
    return driver.needs_of_planning(algorithm, carry, twin)


def update_and_act(bundle: Bundle, message: Bundle) -> tuple[list[jax.Array], jax.Array]:
    """Returns the new arrays of `bundle`, and [*action, whether the losses are finite].

    One program serves every kind of request, so results cannot depend on how calls were paired.
    """
    updating, transition = mailbox.transition(message)
    acting, timestep = mailbox.timestep(message)

    def observe(algorithm: Algorithm, carry: Carry) -> tuple[Carry, jax.Array]:
        carry = driver.observe(algorithm, carry, *transition)
        return carry, jnp.bool(algorithm.ready(carry.state))

    def learn(algorithm: Algorithm, carry: Carry) -> tuple[Carry, jax.Array]:
        carry = driver.learn(algorithm, carry)
        return carry, driver.healthy(carry)

    def act(algorithm: Algorithm, carry: Carry) -> tuple[Carry, jax.Array]:
        return driver.act(algorithm, carry, timestep)

    bundle, ready = _once_if(updating, _on_bundle(observe), bundle, jnp.bool(0))
    bundle, healthy = jax.lax.cond(
        ready, _on_bundle(learn), lambda bundle: (bundle, jnp.bool(1)), bundle
    )
    bundle, action = _once_if(acting, _on_bundle(act), bundle, jnp.zeros_like(transition[1]))
    return bundle.arrays, jnp.append(action, healthy)


_Step = Callable[[Bundle], tuple[Bundle, jax.Array]]


def _on_bundle(function: Callable[[Any, Carry], tuple[Carry, jax.Array]]) -> _Step:
    def on_tree(tree: tuple[Any, Carry]) -> tuple[Any, jax.Array]:
        carry, result = function(*tree)
        return (tree[0], carry), result

    return lambda bundle: bundles.modify(bundle, on_tree)


def _once_if(wanted: jax.Array, step: _Step, bundle: Bundle, default: Any) -> tuple[Bundle, Any]:
    """A `cond` written as a loop, because XLA compiles a small loop as one kernel."""
    _, bundle, result = jax.lax.while_loop(
        lambda loop: loop[0], lambda loop: (jnp.bool(0), *step(loop[1])), (wanted, bundle, default)
    )
    return bundle, result


def plan(
    bundle: Bundle, message: Bundle, simulator: Simulator
) -> tuple[list[jax.Array], jax.Array]:
    """Returns the new arrays of `bundle`, and the action that it plans."""
    _, timestep = mailbox.timestep(message)
    act = functools.partial(driver.act, timestep=timestep, simulator=simulator)
    bundle, action = _on_bundle(act)(bundle)
    return bundle.arrays, action


@jax.jit
def act_greedily(
    bundle: Bundle,
    actor: ActorState,
    root: jax.Array,
    step: int,
    message: Bundle,
    simulator: Simulator | None,
) -> tuple[jax.Array, Any]:
    """Acts with the given actor state, or with the agent's own if that is None."""
    algorithm, carry = bundles.unpack(bundle)
    state = carry.state if actor is None else carry.state._replace(actor=actor)
    choose = algorithm.act_greedily
    if simulator is not None:
        choose = functools.partial(algorithm.plan, simulator=simulator, greedy=True)
    _, timestep = mailbox.timestep(message)
    return choose(state, driver.key_for(root, Purpose.EVALUATE, step), timestep)[:2]


@jax.jit
def outputs(bundle: Bundle, actor: ActorState, timestep: dm_env.TimeStep) -> Metrics:
    """Returns the values or logits at a timestep that is yet to be acted on, if there are any."""
    algorithm, carry = bundles.unpack(bundle)
    state = carry.state if actor is None else carry.state._replace(actor=actor)
    return algorithm.recorded_outputs(state, timestep)


@functools.partial(jax.jit, static_argnums=1)
def apply(bundle: Bundle, method: str, *arguments: Any) -> Any:
    algorithm, carry = bundles.unpack(bundle)
    return getattr(algorithm, method)(carry.state, *arguments)


@jax.jit
def diagnose(bundle: Bundle) -> Metrics:
    """Is a program of its own, so that training is the same with and without it."""
    algorithm, carry = bundles.unpack(bundle)
    key = driver.key_for(carry.root, Purpose.DIAGNOSE, carry.observed)
    return driver.checked_metrics("diagnose", algorithm.diagnose(carry.state, key))


@jax.jit
def copy_training(bundle: Bundle) -> Any:
    return jax.tree.map(jnp.copy, bundles.unpack(bundle)[1].state.training)


@jax.jit
def copy_state(bundle: Bundle) -> AgentState:
    return jax.tree.map(jnp.copy, bundles.unpack(bundle)[1].state)


@jax.jit
def with_state(bundle: Bundle, state: AgentState) -> Bundle:
    algorithm, carry = bundles.unpack(bundle)
    return bundles.pack(jax.tree.map(jnp.copy, (algorithm, carry._replace(state=state))))


@jax.jit
def with_leaves(bundle: Bundle, leaves: list[jax.Array]) -> Bundle:
    """Returns `bundle` with these leaves in its carry."""
    algorithm, carry = bundles.unpack(bundle)
    return bundles.pack((algorithm, jax.tree.unflatten(jax.tree.structure(carry), leaves)))


@jax.jit
def status(bundle: Bundle) -> tuple[Metrics, jax.Array, jax.Array]:
    """Returns the latest metrics, the SGD steps and the environment steps."""
    _, carry = bundles.unpack(bundle)
    return carry.metrics, carry.learned, carry.observed
