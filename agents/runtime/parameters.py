"""Reads and replaces the parameters in a `TrainingState`, and applies them as a pure function."""

import functools
from collections.abc import Mapping
from typing import Any

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ...networks import OneHot
from ..base import Metrics, Observation
from . import bundles
from .stepper import Stepper


def of(training: Any) -> hk.Params:
    if not hasattr(training, "params"):
        raise AttributeError(
            "This agent's state has no field `params`. Read and set `state` itself."
        )
    return training.params


def are_nested(params: Any) -> bool:
    return isinstance(params, Mapping) and any(isinstance(x, Mapping) for x in params.values())


def replaced(training: Any, params: hk.Params) -> Any:
    params = like(of(training), params)
    names = {"params", "target_params"}.intersection(training._fields)
    return training._replace(**dict.fromkeys(names, params))


def like(old: Any, new: Any) -> Any:
    """Returns a tree with the dtypes of the old one. Refuses another structure or other shapes."""
    structures: list[Any] = [jax.tree.structure(old), jax.tree.structure(new)]
    if structures[0] != structures[1]:
        raise ValueError(f"Expected the structure {structures[0]}, not {structures[1]}.")

    def convert(path: Any, before: jax.Array, after: Any) -> jax.Array:
        if jnp.shape(after) != before.shape:
            name = jax.tree_util.keystr(path)
            raise ValueError(f"{name} must have the shape {before.shape}, not {jnp.shape(after)}.")
        return jnp.asarray(after, before.dtype)

    return jax.tree.map_with_path(convert, old, new)


def outputs(stepper: Stepper, params: hk.Params, observations: Observation, first: bool) -> Metrics:
    def batched(spec: Any, given: Any) -> jax.Array:
        if jnp.shape(given := jnp.asarray(given))[1:] != spec.shape or not given.ndim:
            raise ValueError(
                f"Expected a batch of observations of shape {spec.shape}, with one axis in front, "
                f"not the shape {given.shape}."
            )
        return given

    observations = jax.tree.map(batched, stepper.dense_spec, observations)
    if isinstance(form := stepper.obs_spec, OneHot):
        for grid in () if isinstance(observations, jax.core.Tracer) else observations:
            stepper.as_arrays(np.asarray(grid))  # Refuses what has no compact form.
        cells = observations.reshape(len(observations), -1)[:, np.array(form.possible)]
        places = jnp.where(cells.any(axis=1), cells.argmax(axis=1), len(form.possible))
        observations = OneHot(places.astype(jnp.float32), form.size, form.possible)
    with jax.ensure_compile_time_eval():  # The caller may be tracing, and may train on afterwards.
        bundle = jax.tree.map(jnp.copy, stepper.catch_up())
    return _outputs(bundle, params, observations, first)


@functools.partial(jax.jit, static_argnums=3)
def _outputs(
    bundle: bundles.Bundle, params: hk.Params, observations: Observation, first: bool
) -> Metrics:
    algorithm, carry = bundles.unpack(bundle)
    state = carry.state._replace(training=replaced(carry.state.training, params))
    step_type = jnp.int32(dm_env.StepType.FIRST if first else dm_env.StepType.MID)

    def one(observation: Observation) -> Metrics:
        timestep = dm_env.TimeStep(step_type, jnp.float32(0), jnp.float32(1), observation)
        return algorithm.recorded_outputs(state, timestep)

    return jax.vmap(one)(observations)
