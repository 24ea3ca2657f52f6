"""The one class that turns any `Algorithm` into a `base.Agent`."""

import copy
import functools
import os
from typing import Any, TypeGuard

import dm_env
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from ...checks.kinds import COUNT
from ...environments.base import Environment
from ...environments.checking import own_return
from ...environments.stepped import as_dm_env
from ...networks import OneHot
from .. import base
from ..base import AgentState, Metrics, Observation, Spec
from ..parts import spaces
from ..parts.hyperparameters import Configurable
from . import bundles, driver, playing, registry, saving
from .driver import Carry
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
        algorithm = driver.original(self.algorithm)
        settings, own_code = saving.hyperparameters_of(algorithm), {}
        if isinstance(algorithm, Configurable):
            settings, own_code = algorithm.changed(settings), algorithm.own_code()
        listed = [f"{name}={value!r}" for name, value in settings.items()]
        listed += [f"{name}=..." for name in own_code]
        kind = registry.name_of(type(algorithm)) or type(algorithm).__name__
        progress = f"{self.stepper.steps:,} steps, {self.stepper.sgd_steps:,} SGD steps"
        return f"<{type(self).__name__} {kind}({', '.join(listed)}): {progress}>"

    @property
    def num_envs(self) -> int:
        """How many environments it learns from. Setting another number empties its buffers."""
        return self.stepper.num_envs

    @num_envs.setter
    def num_envs(self, num_envs: int) -> None:
        self.stepper.set_num_envs(num_envs)
        self.algorithm = driver.original(self.stepper.algorithm)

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
        return _copy_training(self.stepper.catch_up())

    @state.setter
    def state(self, training: Any) -> None:
        state = self.agent_state()
        self.set_agent_state(state._replace(training=_like(state.training, training)))

    @property
    def params(self) -> hk.Params:
        """A copy of the network's parameters. Setting them sets a target network's too."""
        return _params_of(self.state)

    @params.setter
    def params(self, params: hk.Params) -> None:
        self.state = _with_params(self.state, params)

    def apply(self, params: hk.Params, observations: Observation, first: bool = False) -> Metrics:
        """Maps observations [B, ...] to the outputs [B, ...] that episodes record, by name.

        It is pure in both arguments, so `jax.grad` and `jax.vmap` take it. All else, such as a
        memory or running moments, is as it is now. `first` says that they start episodes.
        """
        observations = _as_batch(self.stepper, observations)
        with jax.ensure_compile_time_eval():  # The caller may be tracing, and may train on later.
            bundle = jax.tree.map(jnp.copy, self.stepper.catch_up())
        return _apply(bundle, params, observations, first)

    @property
    def losses(self) -> dict[str, float]:
        """The metrics of the latest SGD step; empty before the first."""
        losses = self.stepper.losses()
        return losses if self.stepper.sgd_steps else {}

    def evaluate(
        self,
        environment: dm_env.Environment | Environment,
        num_episodes: int = 10,
        seed: int = 0,
        max_episode_steps: int | None = None,
        *,
        sample: bool = False,
    ) -> np.ndarray:
        """Returns the return of each of some episodes, and leaves the agent unchanged.

        It plays greedily, or with `sample` draws its actions as it does in training.
        """
        returns, episode = np.zeros(COUNT.check("num_episodes", num_episodes)), 0
        environment = as_dm_env(environment, seed)
        played = playing.play(
            self.stepper, environment, len(returns), seed, max_episode_steps, sample=sample
        )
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
        return jax.tree.map(np.array, self.stepper.call(method, *arguments))

    def agent_state(self, num_envs: int | None = None) -> AgentState:
        """Returns a copy of the training state, the actor's state and the buffer.

        With `num_envs`, they are as they would be after setting that.
        """
        if num_envs not in (None, self.num_envs):
            other = copy.deepcopy(self)
            other.num_envs = num_envs
            return other.agent_state()
        return _copy_state(self.stepper.catch_up())

    def set_agent_state(self, state: AgentState) -> None:
        self.stepper.replace(state=state)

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


class GuardingAgent(ConfigurableAgent):
    """Its algorithm may take another `agent`, and then starts from what that one has learned.

    It keeps that as the field `agent` of its `TrainingState`.
    """

    def __init__(
        self,
        obs_spec: Spec,
        action_spec: Spec,
        seed: int = 0,
        *,
        agent: Any = None,
        **settings: Any,
    ) -> None:
        if isinstance(agent, AlgorithmAgent):
            agent.check_fit(obs_spec, action_spec, "For agent: this spec")
        super().__init__(obs_spec, action_spec, seed, agent=agent, **settings)
        if agent is not None:
            self.state = self.state._replace(agent=agent.state)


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
    return driver.with_num_envs(agent.stepper.algorithm, 1)


def build(
    algorithm: type[Configurable], obs_spec: Spec, action_spec: Spec, seed: int, /, **settings: Any
) -> AlgorithmAgent:
    """Returns the agent of an algorithm's class, with these hyperparameters and own code."""
    if algorithm.agent_class is None:
        return AlgorithmAgent(algorithm(action_spec, **settings), obs_spec, action_spec, seed)
    specs = {"obs_spec": obs_spec, "action_spec": action_spec}
    return algorithm.agent_class(**specs, seed=seed, algorithm=algorithm, **settings)


def _params_of(training: Any) -> hk.Params:
    if not hasattr(training, "params"):
        raise AttributeError("This agent's state has no field `params`. Use `state` itself.")
    return training.params


def _with_params(training: Any, params: hk.Params) -> Any:
    params = _like(_params_of(training), params)
    if "target_params" in training._fields:
        training = training._replace(target_params=params)
    return training._replace(params=params)


def _like(old: Any, new: Any) -> Any:
    """Returns a tree with the dtypes of the old one. Refuses another structure or other shapes."""
    expected: Any = jax.tree.structure(old)
    if jax.tree.structure(new) != expected:
        raise ValueError(f"Expected the structure {expected}, not {jax.tree.structure(new)}.")

    def convert(path: Any, before: jax.Array, after: Any) -> jax.Array:
        if jnp.shape(after) != before.shape:
            name = jax.tree_util.keystr(path)
            raise ValueError(f"{name} must have the shape {before.shape}, not {jnp.shape(after)}.")
        return jnp.asarray(after, before.dtype)

    return jax.tree.map_with_path(convert, old, new)


def _as_batch(stepper: Stepper, observations: Observation) -> Observation:
    """Checks observations [B, ...], and returns them as the algorithm takes them."""

    def checked(spec: Any, given: Any) -> jax.Array:
        array = jnp.asarray(given)
        if not array.ndim or array.shape[1:] != spec.shape:
            raise ValueError(
                f"Expected a batch of observations of shape {spec.shape}, with one axis in front, "
                f"not the shape {array.shape}."
            )
        return array

    batch, form = jax.tree.map(checked, stepper.dense_spec, observations), stepper.obs_spec
    if not isinstance(form, OneHot):
        return batch
    if not isinstance(batch, jax.core.Tracer):
        for grid in np.asarray(batch):
            stepper.as_arrays(grid)  # Refuses what has no compact form.
    cells = batch.reshape(len(batch), -1)[:, np.array(form.possible)]
    places = jnp.where(cells.any(axis=1), cells.argmax(axis=1), len(form.possible))
    return OneHot(places.astype(jnp.float32), form.size, form.possible)


@functools.partial(bundles.reader, static_argnums=3)
def _apply(
    algorithm: Any, carry: Carry, params: hk.Params, observations: Observation, first: bool
) -> Metrics:
    state = driver.of_first_env(algorithm, carry.state)
    state = state._replace(training=_with_params(state.training, params))
    step_type = jnp.int32(dm_env.StepType.FIRST if first else dm_env.StepType.MID)

    def outputs(observation: Observation) -> Metrics:
        timestep = dm_env.TimeStep(step_type, jnp.float32(0), jnp.float32(1), observation)
        return algorithm.recorded_outputs(state, timestep)

    return jax.vmap(outputs)(observations)


@bundles.reader
def _copy_training(algorithm: Any, carry: Carry) -> Any:
    return jax.tree.map(jnp.copy, carry.state.training)


@bundles.reader
def _copy_state(algorithm: Any, carry: Carry) -> AgentState:
    return jax.tree.map(jnp.copy, carry.state)
