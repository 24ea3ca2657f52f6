"""Saves an agent's arrays, with a description by which `load` can tell that it is the same."""

import json
import numbers
import os
from pathlib import Path
from typing import Any

import jax

from ...formats import files, json_specs, saved_agents
from ..parts.hyperparameters import Configurable
from . import digests, driver, named_arrays, registry
from .stepper import Stepper


def save(stepper: Stepper, path: str | os.PathLike[str]) -> None:
    index = describe(stepper.algorithm)
    index["observation_spec"] = json_specs.dump(stepper.obs_spec)
    index["num_actions"] = stepper.num_actions
    if stepper.space:
        index["action_spec"] = json_specs.dump(stepper.space.spec())
    saved_agents.write(Path(path).expanduser(), index, named_arrays.of_agent(stepper))


def describe(algorithm: Any) -> saved_agents.Index:
    """Returns what a saved agent says of its algorithm, as it would be read back."""
    outer, *inner = nested = _with_members(driver.original(algorithm))
    name = registry.name_of(type(outer))
    needs = ["algorithm"] * (name is None) + list(_own_code(outer))
    index: saved_agents.Index = {
        "agent": name,
        "hyperparameters": _hyperparameters(outer),
        "needs": needs,
    }
    if inner:
        index["inner_hyperparameters"] = list(map(_hyperparameters, inner))
    if needs:
        own = [x for one in nested for x in _own_code(one).values() if _is_function(x)]
        classes = [type(one) for one in nested if not registry.name_of(type(one))]
        index["code"] = digests.of_objects([*classes, *own]).digest
    return json.loads(files.to_json(index))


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


def _hyperparameters(algorithm: Any) -> dict[str, Any]:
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
