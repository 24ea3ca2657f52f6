"""The one class that turns any `Algorithm` into a `base.Agent`."""

import functools
import os
import warnings
from typing import Any, TypeGuard

import dm_env
import haiku as hk
import jax
import numpy as np

from ...checks.kinds import COUNT
from ...environments.base import Environment
from ...environments.checking import own_return
from ...environments.stepped import as_dm_env
from .. import base
from ..base import AgentState, Metrics, Observation, Spec
from ..parts import spaces
from ..parts.hyperparameters import Configurable
from . import calls, driver, parameters, registry, saving
from .stepper import Stepper


class AlgorithmAgent(base.Agent):
    """Drives an algorithm from Python. `rng` stands in for the seed, as in bsuite."""

    log: Any = None  # The DataFrame of its latest training, however that ended.
    _default_algorithm: Any

    def __init_subclass__(cls, algorithm: type[Configurable] | None = None, **more: Any) -> None:
        """`class B(AlgorithmAgent, algorithm=A)` makes B the agent of A and of its subclasses.

        Sweeps and `load` then call `B(obs_spec=, action_spec=, seed=, algorithm=, **settings)`.
        """
        super().__init_subclass__(**more)
        if algorithm:
            algorithm.agent_class, cls._default_algorithm = cls, algorithm

    def __init__(
        self,
        algorithm: base.Algorithm,
        obs_spec: Spec,
        action_spec: Spec,
        seed: int = 0,
        *,
        rng: hk.PRNGSequence | None = None,
    ) -> None:
        if rng is not None:
            if not hasattr(rng, "__next__"):
                raise ValueError(f"rng must be a haiku.PRNGSequence, not {rng!r}.")
            seed = int(jax.random.bits(next(rng), dtype=np.uint32))
        if isinstance(algorithm, Configurable):
            algorithm = algorithm.fitted_to(spaces.for_jax(obs_spec))
        self.algorithm: Any = algorithm
        self.stepper = Stepper(algorithm, obs_spec, action_spec, seed)

    def __repr__(self) -> str:
        settings = saving.hyperparameters_of(algorithm := driver.original(self.algorithm))
        if isinstance(algorithm, Configurable):
            settings = algorithm.changed(settings) | dict.fromkeys(algorithm.own_code(), ...)
        listed = ", ".join(
            f"{name}={'...' if x is ... else repr(x)}" for name, x in settings.items()
        )
        kind = registry.name_of(type(algorithm)) or type(algorithm).__name__
        steps, sgd_steps = self.stepper.steps, int(calls.status(self.stepper.bundle)[1])
        return f"<{type(self).__name__} {kind}({listed}): {steps:,} steps, {sgd_steps:,} SGD steps>"

    @functools.cached_property
    def hyperparameters(self) -> dict[str, Any]:
        """A copy of those in use, by name. For others, build another agent."""
        return saving.hyperparameters_of(driver.original(self.algorithm))

    def select_action(self, timestep: dm_env.TimeStep) -> base.Action:
        return self.stepper.select_action(timestep)

    def update(
        self, timestep: dm_env.TimeStep, action: base.Action, new_timestep: dm_env.TimeStep
    ) -> None:
        self.stepper.update(timestep, action, new_timestep)

    def attach(self, environment: dm_env.Environment) -> None:
        """Names the environment, for an agent that needs its state or its failures."""
        self.stepper.attach(environment)

    @property
    def state(self) -> Any:
        """A copy of the `TrainingState`, which further training leaves as it is."""
        return calls.copy_training(self.stepper.catch_up())

    @state.setter
    def state(self, training: Any) -> None:
        state = self.agent_state()
        self.set_agent_state(state._replace(training=parameters.like(state.training, training)))

    @property
    def params(self) -> hk.Params:
        """A copy of the network's parameters. Setting them sets a target network's too."""
        return vars(self)["params"] if "params" in vars(self) else parameters.of(self.state)

    @params.setter
    def params(self, params: hk.Params) -> None:
        if "stepper" in vars(self) and parameters.are_nested(params):
            self.state = parameters.replaced(self.state, params)
        else:  # A subclass may have its own use for this name.
            warnings.warn(
                "These are no Haiku parameters, so the network stays as it is.", stacklevel=2
            )
            vars(self)["params"] = params

    def apply(self, params: hk.Params, observations: Observation, first: bool = False) -> Metrics:
        """Maps observations [B, ...] to the outputs [B, ...] that episodes record, by name.

        It is pure in both arguments, so `jax.grad` and `jax.vmap` take it. All else, such as a
        memory or running moments, is as it is now. `first` says that they start episodes.
        """
        return parameters.outputs(self.stepper, params, observations, first)

    @property
    def losses(self) -> dict[str, float]:
        """The metrics of the latest SGD step; empty before the first."""
        metrics, sgd_steps, _ = jax.device_get(calls.status(self.stepper.catch_up()))
        return {name: float(value) for name, value in metrics.items()} if sgd_steps else {}

    def evaluate(
        self,
        environment: dm_env.Environment | Environment,
        num_episodes: int = 10,
        seed: int = 0,
        max_episode_steps: int | None = None,
    ) -> np.ndarray:
        """Returns the return of each of some greedy episodes, and leaves the agent unchanged."""
        returns, episode = np.zeros(COUNT.check("num_episodes", num_episodes)), 0
        environment = as_dm_env(environment, seed)
        played = self.stepper.play_greedily(environment, len(returns), seed, max_episode_steps)
        for _, timestep in played:
            returns[episode] += timestep.reward
            if timestep.last():
                returns[episode] = own_return(environment, returns[episode])
                episode += 1
        return returns

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves all of the agent, replay included, in the folder `path`. See `agents.load`."""
        saving.save(self.stepper, path)

    def inspect(self, method: str, *arguments: Any, observation: Observation = None) -> Any:
        """Returns `algorithm.method(agent_state, [observation,] *arguments)`, as NumPy arrays."""
        if observation is not None:
            arguments = self.stepper.as_arrays(observation), *arguments
        return jax.tree.map(np.array, calls.apply(self.stepper.catch_up(), method, *arguments))

    def agent_state(self) -> AgentState:
        """Returns a copy of the training state, the actor's state and the buffer."""
        return calls.copy_state(self.stepper.catch_up())

    def set_agent_state(self, state: AgentState) -> None:
        self.stepper.bundle = calls.with_state(self.stepper.catch_up(), state)

    def check_fit(self, obs_spec: Spec, action_spec: Spec, name: str = "This spec") -> None:
        """Refuses other observations or actions than the agent was built for."""
        self.stepper.check_fit(obs_spec, action_spec, name)


class ConfigurableAgent(AlgorithmAgent):
    """Is built from its `algorithm`'s class, with any hyperparameters and own code by name."""

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        seed: int = 0,
        *,
        algorithm: Any = None,
        **settings: Any,
    ) -> None:
        algorithm = algorithm or self._default_algorithm
        super().__init__(algorithm(action_spec, **settings), obs_spec, action_spec, seed)


def is_pure(agent: object) -> TypeGuard[AlgorithmAgent]:
    """Says whether all that an agent does and knows is in its algorithm and that one's state."""
    return isinstance(agent, AlgorithmAgent) and all(
        getattr(type(agent), name) is getattr(AlgorithmAgent, name)
        for name in ("select_action", "update")
    )


def algorithm_of(agent: AlgorithmAgent) -> Any:
    """Returns an agent's algorithm for use inside another: a pytree, with every optional member."""
    if not is_pure(agent):
        raise ValueError(f"Expected an agent that is built on a base.Algorithm, not {agent!r}.")
    if agent.stepper.algorithm.needs_simulator:
        raise ValueError(f"{type(agent).__name__} plans, so it cannot act inside another agent.")
    return agent.stepper.algorithm


def build(
    algorithm: type[Configurable], obs_spec: Spec, action_spec: Spec, seed: int, /, **settings: Any
) -> AlgorithmAgent:
    """Returns the agent of an algorithm's class, with these hyperparameters and own code."""
    if algorithm.agent_class is None:
        return AlgorithmAgent(algorithm(action_spec, **settings), obs_spec, action_spec, seed)
    specs = {"obs_spec": obs_spec, "action_spec": action_spec}
    return algorithm.agent_class(**specs, seed=seed, algorithm=algorithm, **settings)
