"""Saves an agent's arrays, with a description by which `load` can tell that it is the same."""

import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ...formats import files, json_specs, saved_agents
from ...networks import OneHot
from ...user_code.fingerprints import Fingerprint
from ..parts.hyperparameters import Configurable
from . import driver, essentials, named_arrays, registry
from .stepper import Stepper


def save(stepper: Stepper, path: str | os.PathLike[str]) -> None:
    saved_agents.write(Path(path).expanduser(), encode(stepper))


def encode(
    stepper: Stepper, whole: bool = True, statistics: Mapping[str, Any] | None = None
) -> saved_agents.Encoded:
    """Unless it is `whole`, the agent is stored without its replay and its optimiser's state.

    `statistics` are those of the wrappers around the environment that it was trained in.
    """
    index, arrays = describe(stepper.algorithm), named_arrays.of_agent(stepper)
    index["observation_spec"] = json_specs.dump(stepper.dense_spec)
    index["num_actions"] = stepper.num_actions
    if stepper.space:
        index["action_spec"] = json_specs.dump(stepper.space.spec())
    if not whole:
        index["omitted"] = essentials.inessential(stepper)
        arrays = {name: x for name, x in arrays.items() if not is_omitted(name, index)}
    if isinstance(stepper.obs_spec, OneHot):
        index["compact"] = {"size": stepper.obs_spec.size, "seed": stepper.seed}
        arrays[saved_agents.POSSIBLE] = np.array(stepper.obs_spec.possible)
    arrays |= {saved_agents.STATISTICS + name: x for name, x in (statistics or {}).items()}
    return saved_agents.encode(index, arrays)


def is_omitted(name: str, index: saved_agents.Index) -> bool:
    return any(named_arrays.is_under(name, part) for part in index.get("omitted", ()))


def describe(algorithm: Any) -> saved_agents.Index:
    """Returns what a saved agent says of its algorithm, as it would be read back."""
    outer, *inner = nested = _with_members(driver.original(algorithm))
    name = registry.name_of(type(outer))
    needs = ["algorithm"] * (name is None) + list(_own_code(outer))
    index: saved_agents.Index = {
        "agent": name,
        "hyperparameters": hyperparameters_of(outer),
        "needs": needs,
    }
    if inner:
        index["inner_hyperparameters"] = list(map(hyperparameters_of, inner))
    named = [
        one.own_network
        for one in nested
        if hasattr(one, "own_network") and ":" in str(hyperparameters_of(one).get("network"))
    ]
    if needs or named:
        own = [x for one in nested for x in _own_code(one).values() if _is_function(x)] + named
        classes = [type(one) for one in nested if not registry.name_of(type(one))]
        index["code"] = Fingerprint([*classes, *own]).digest
    return files.as_read_back(index)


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


def hyperparameters_of(algorithm: Any) -> dict[str, Any]:
    """Without declared ones, an algorithm's attributes stand in, if they are numbers or text."""
    if isinstance(algorithm, Configurable):
        return algorithm.hyperparameters()
    names = getattr(algorithm, "_fields", None) or getattr(algorithm, "__dict__", ())
    values = {name: getattr(algorithm, name) for name in names}
    values = {
        name: x.item() if getattr(x, "shape", None) == () and hasattr(x, "item") else x
        for name, x in values.items()
    }
    return {
        name: value
        for name, value in values.items()
        if all(isinstance(x, (numbers.Real, str)) and x == x for x in jax.tree.leaves(value))
    }
