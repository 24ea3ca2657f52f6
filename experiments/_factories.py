"""Builds the agent that a name such as `dqn` or `my_module:my_factory` stands for."""

import importlib
import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..agents import AlgorithmAgent, _driver, base
from ..agents._hyperparameters import explain_unknown
from ..agents._registry import AGENTS
from ._job import Job


def name(factory: Callable[..., Any]) -> str:
    """Names a function as the command line would."""
    if not getattr(factory, "__name__", "").isidentifier():
        raise ValueError(
            f"{factory!r} has no name to record. Use `def` or a class, and pass its settings as "
            "hyperparameters."
        )
    return f"{factory.__module__}:{factory.__name__}"


def complete(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checks the settings of an agent of the zoo, and adds its defaults."""
    if name in AGENTS:
        algorithm = AGENTS[name].algorithm
        _check_names(name, settings, list(algorithm.declared()))
        return algorithm(num_actions=1).configure(**settings).values()
    if ":" not in name:
        hint = "For your own agent, write my_module:my_factory."
        raise ValueError(f"{explain_unknown('agent', name, AGENTS)} {hint}")
    for key, value in settings.items():
        if " at 0x" in repr(value):
            raise ValueError(
                f"{key} cannot be recorded, as it has no stable text: {value!r}. Pass numbers or "
                "names, and build such objects inside the factory."
            )
    return dict(settings)


def build(job: Job, obs_spec: Any, action_spec: Any) -> tuple[base.Agent, str]:
    """Returns the agent, and the backend that suits it."""
    name, settings, seed = job.agent, job.settings, job.task.seed_for("agent")
    if name in AGENTS:
        module = AGENTS[name].module
        return module.default_agent(obs_spec, action_spec, seed, **settings), "compiled"

    # Agents such as bsuite's draw from these generators, and one seed must fix them too.
    random.seed(seed)
    np.random.seed(seed)
    made = _call(name, job.factory or _import(name), obs_spec, action_spec, seed, settings)
    if isinstance(made, type):
        raise ValueError(f"{name} returned the class {made.__name__}, not an instance of it.")
    if hasattr(made, "select_action") and hasattr(made, "update"):
        return made, "dm_env"
    if missing := _driver.missing_methods(made):
        raise ValueError(
            f"{name} returned a {type(made).__name__}, which is no Agent (select_action, update) "
            f"and no Algorithm (it lacks {', '.join(missing)})."
        )
    return AlgorithmAgent(made, obs_spec, action_spec, seed), "compiled"


def _import(name: str) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), attribute]):
        raise ValueError(f"Name your own agent as my_module:my_factory, not {name!r}.")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise ValueError(f"Cannot import the agent {name!r}: {error}.") from error
    if not callable(factory := getattr(module, attribute, None)):
        valid = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise ValueError(explain_unknown(f"factory in {module_name}", attribute, valid))
    return factory


def _call(
    name: str,
    factory: Callable[..., Any],
    obs_spec: Any,
    action_spec: Any,
    seed: int,
    settings: Mapping[str, Any],
) -> Any:
    signature = inspect.signature(factory)
    parameters = signature.parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    valid = [*settings] if takes_any else [*parameters][2:]
    _check_names(name, settings, [key for key in valid if key != "seed"])
    keywords = {**settings, "seed": seed} if takes_any or "seed" in parameters else settings
    try:
        signature.bind(obs_spec, action_spec, **keywords)
    except TypeError as error:
        raise ValueError(f"{name} cannot be called as (obs_spec, action_spec): {error}.") from error
    return factory(obs_spec, action_spec, **keywords)


def _check_names(agent: str, settings: Mapping[str, Any], valid: list[str]) -> None:
    for key in settings:
        if key == "seed":
            raise ValueError("The seed is no hyperparameter: set it with --seed.")
        if key not in valid:
            raise ValueError(f"For {agent}: {explain_unknown('hyperparameter', key, valid)}")
