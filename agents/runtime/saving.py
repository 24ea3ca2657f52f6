"""What is stored of an agent: its arrays by name, and a description that `load` checks."""

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ...formats import files, json_specs, revisions, saved_agents
from ...networks import OneHot
from ...replay import bucketed, prioritised, uniform
from ...user_code.fingerprints import Fingerprint
from ..parts.hyperparameters import Configurable
from . import bundles, driver, registry
from .stepper import Stepper

Arrays = dict[str, np.ndarray]  # The leaves of a pytree, by paths such as state/training/step.


def save(stepper: Stepper, path: str | os.PathLike[str]) -> None:
    saved_agents.write(Path(path).expanduser(), encode(stepper))


def encode(
    stepper: Stepper, whole: bool = True, statistics: Mapping[str, Any] | None = None
) -> saved_agents.Encoded:
    """Unless it is `whole`, the agent is stored without its replay and its optimiser's state.

    `statistics` are those of the wrappers around the environment that it was trained in.
    """
    index, arrays = describe(stepper.algorithm), arrays_of(stepper)
    index["observation_spec"] = json_specs.dump(stepper.dense_spec)
    index["num_actions"] = stepper.num_actions
    if stepper.num_envs > 1:
        index["num_envs"] = stepper.num_envs
    if stepper.space:
        index["action_spec"] = json_specs.dump(stepper.space.spec())
    if not whole:
        index["omitted"] = _inessential(stepper)
        arrays = {name: x for name, x in arrays.items() if not is_omitted(name, index)}
    if isinstance(stepper.obs_spec, OneHot):
        index["compact"] = {"size": stepper.obs_spec.size, "seed": stepper.seed}
        arrays[saved_agents.POSSIBLE] = np.array(stepper.obs_spec.possible)
    arrays |= {saved_agents.STATISTICS + name: x for name, x in (statistics or {}).items()}
    return saved_agents.encode(index, arrays)


# The description.


def describe(algorithm: Any) -> saved_agents.Index:
    """Returns what a saved agent says of its algorithm, as it would be read back."""
    algorithms = _with_members(driver.original(algorithm))
    outer, *members = algorithms
    name = registry.name_of(type(outer))
    index: saved_agents.Index = {
        "agent": name,
        "hyperparameters": hyperparameters_of(outer),
        "needs": [*_own_code(outer)] if name else ["algorithm", *_own_code(outer)],
    }
    if members:
        index["inner_hyperparameters"] = [hyperparameters_of(one) for one in members]
    networks = [one.own_network for one in algorithms if _names_a_users_network(one)]
    if index["needs"] or networks:
        classes = [type(one) for one in algorithms if not registry.name_of(type(one))]
        functions = [x for one in algorithms for x in _own_code(one).values() if _is_function(x)]
        index["code"] = Fingerprint([*classes, *functions, *networks]).digest
    return files.as_read_back(index)


def hyperparameters_of(algorithm: Any) -> dict[str, Any]:
    """Without declared ones, an algorithm's attributes stand in, if they are numbers or text."""
    if isinstance(algorithm, Configurable):
        return algorithm.hyperparameters()
    found = {}
    for name in getattr(algorithm, "_fields", None) or getattr(algorithm, "__dict__", ()):
        value = getattr(algorithm, name)
        if isinstance(value, np.generic | np.ndarray | jax.Array) and value.shape == ():
            value = value.item()
        # NaN is left out, as it would never equal what was saved.
        if all(isinstance(x, numbers.Real | str) and x == x for x in jax.tree.leaves(value)):
            found[name] = value
    return found


def _with_members(algorithm: Any) -> list[Any]:
    """Returns an algorithm, and those of the agents that it was given."""

    def is_algorithm(node: Any) -> bool:
        return not driver.missing_methods(node)

    members = filter(is_algorithm, jax.tree.leaves(_own_code(algorithm), is_leaf=is_algorithm))
    return [algorithm, *(x for one in members for x in _with_members(driver.original(one)))]


def _own_code(algorithm: Any) -> dict[str, Any]:
    return algorithm.own_code() if isinstance(algorithm, Configurable) else {}


def _is_function(own: Any) -> bool:
    """An optimiser is a tuple of functions."""
    return all(map(callable, jax.tree.leaves(own)))


def _names_a_users_network(algorithm: Any) -> bool:
    network = hyperparameters_of(algorithm).get("network")
    return hasattr(algorithm, "own_network") and ":" in str(network)


# The arrays.


def arrays_of(stepper: Stepper) -> Arrays:
    """Returns a copy of all that changes as the agent learns, and the scale that it learned in."""
    arrays = named(_copy_of_carry(stepper))
    if isinstance(stepper.algorithm, Configurable) and stepper.algorithm.pixel_ranges:
        arrays[saved_agents.PIXEL_RANGES] = np.array(stepper.algorithm.pixel_ranges)
    return arrays


def set_arrays(stepper: Stepper, arrays: Mapping[str, np.ndarray]) -> None:
    """The agent goes on to scale pixels as the stored one did, or its weights would not fit."""
    like = _copy_of_carry(stepper)
    arrays = revisions.completed_arrays(arrays, named(like))
    ranges = tuple(np.asarray(arrays.pop(saved_agents.PIXEL_RANGES, ())).tolist())
    stepper.replace(**filled(like, arrays)._asdict())
    if isinstance(stepper.algorithm, Configurable) and ranges != stepper.algorithm.pixel_ranges:
        algorithm, carry = bundles.unpack(stepper.bundle)
        stepper.bundle = bundles.loose((algorithm.with_pixel_ranges(ranges), carry))
        stepper.algorithm = stepper.algorithm.with_pixel_ranges(ranges)


def named(tree: Any) -> Arrays:
    return {name: _to_numpy(leaf) for name, leaf in _by_name(tree).items()}


def filled(like: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Returns a tree like this one from the arrays, which must match its leaves one for one."""

    def in_words(array: np.ndarray | None) -> str:
        return "absent" if array is None else f"{array.dtype}{list(array.shape)}"

    expected = named(like)
    for name in sorted(expected.keys() | arrays.keys()):
        saved, needed = in_words(arrays.get(name)), in_words(expected.get(name))
        if saved != needed:
            raise ValueError(f"its {name} is {saved}, where this one's is {needed}")
    return jax.tree.map_with_path(lambda path, x: _from_numpy(arrays[_name_of(path)], x), like)


def expanded(
    compact: Mapping[str, np.ndarray], fresh: Arrays, possible: np.ndarray, size: int
) -> Arrays:
    """Turns the arrays of an agent that learned from `OneHot`s into those of one that takes grids.

    A cell that is never 1 gets no gradient. So its weights are still those in `fresh`, which are
    the arrays of a new agent for grids with the same seed.
    """
    arrays = dict(compact)
    places = np.append(possible, size)  # A standardised input has one further entry, at its end.
    for name, like in fresh.items():
        if (stored := arrays.pop(f"{name}/place", None)) is not None:
            cells = places[np.minimum(stored.astype(int), len(possible))]
            arrays[name] = (
                (cells[..., None] == np.arange(size)).reshape(like.shape).astype(like.dtype)
            )
        elif name in arrays and arrays[name].ndim == like.ndim and arrays[name].shape != like.shape:
            axis = np.flatnonzero(np.subtract(like.shape, arrays[name].shape))[0]
            rows = places[: arrays[name].shape[axis]]
            if like.shape[axis] - size == len(rows) - len(possible):
                whole = like.copy()
                np.moveaxis(whole, axis, 0)[rows] = np.moveaxis(arrays[name], axis, 0)
                arrays[name] = whole
    return arrays


def _copy_of_carry(stepper: Stepper) -> driver.Carry:
    """Unpacks in NumPy, as JAX would take 0.4 s to compile that for each new shape."""
    copy = jax.tree.map(lambda x: x.copy() if _is_key(x) else np.array(x), stepper.catch_up())
    return bundles.unpack(copy)[1]


def _by_name(tree: Any, is_leaf: Any = None) -> dict[str, Any]:
    return {_name_of(path): x for path, x in jax.tree.leaves_with_path(tree, is_leaf=is_leaf)}


def _name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_numpy(leaf: jax.Array) -> np.ndarray:
    """Stores what npz has no type for, such as keys and bfloat16, as unsigned integers."""
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "V" else array


def _from_numpy(array: Any, like: jax.Array) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(like))
    return array.view(like.dtype)


# What a kept policy does without.


def is_omitted(name: str, index: saved_agents.Index) -> bool:
    return any(_is_under(name, part) for part in index.get("omitted", ()))


def _inessential(stepper: Stepper) -> list[str]:
    """Names the buffer and the optimisers' states, unless greedy acting reads them.

    A buffer that it reads, such as the generalist's table, loses only its replays.
    """
    algorithm, carry = jax.eval_shape(bundles.unpack, stepper.bundle)
    carry = carry._replace(state=jax.eval_shape(driver.of_first_env, algorithm, carry.state))
    read = _read_by_acting(algorithm, carry, stepper.obs_spec)

    def is_read(part: str) -> bool:
        return any(_is_under(name, part) for name in read)

    def is_replay(node: Any) -> bool:
        return isinstance(node, uniform.Ring | prioritised.Buffer | bucketed.Buffer)

    nodes, parts = _by_name(carry, is_replay), {"state/buffer"}
    # What a planner reads shows only with its simulator, so any buffer but a replay may count.
    if stepper.algorithm.needs_simulator or is_read("state/buffer"):
        parts = {name for name, node in nodes.items() if is_replay(node)}
    owners = {name.partition("/opt_state/")[0] for name in nodes if "/opt_state/" in name}
    parts |= {f"{owner}/opt_state" for owner in owners}
    return sorted(part for part in parts if not is_read(part))


def _read_by_acting(algorithm: Any, carry: driver.Carry, obs_spec: Any) -> list[str]:
    def act(carry: driver.Carry, algorithm: Any) -> Any:
        key = driver.key_for(carry.root, driver.Purpose.EVALUATE, 0)
        timestep = driver.blank(obs_spec)
        action = algorithm.act_greedily(carry.state, key, timestep)
        return action, algorithm.recorded_outputs(carry.state, timestep)

    jaxpr = jax.make_jaxpr(act)(carry, algorithm).jaxpr
    operands = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
    used = {x for x in operands if isinstance(x, core.Var)}
    inputs = zip(_by_name(carry), jaxpr.invars, strict=False)  # The algorithm's follow these.
    return [name for name, variable in inputs if variable in used]


def _is_under(name: str, part: str) -> bool:
    return f"{name}/".startswith(f"{part}/")
