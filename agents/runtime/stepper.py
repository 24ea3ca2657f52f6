"""Holds an algorithm's state on the device, and steps it from Python."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ...checks.kinds import SEED
from ...environments import masks
from ...environments.base import spec_of
from ...environments.simulators import Simulator, follower, twin_of
from ...formats import json_specs
from ...networks import OneHot
from ..base import AgentState, Algorithm, Metrics, Observation, Spec
from ..parts import action_spaces, spaces
from ..parts.action_spaces import ActionSpace
from . import bundles, driver, mailbox, xla
from .bundles import Bundle
from .driver import Carry, Purpose


class Stepper:
    """The inside of an `AlgorithmAgent`, which the backends use too.

    Its `bundle` holds the algorithm and its `Carry`. Entering JAX costs more than a small agent's
    SGD step, so `update` keeps its transition until the next call of any method, and with
    `select_action` the two share one jitted call.
    """

    def __init__(self, algorithm: Algorithm, obs_spec: Spec, action_spec: Spec, seed: int) -> None:
        if missing := driver.missing_methods(algorithm):
            raise ValueError(f"{algorithm!r} is no Algorithm: it lacks {', '.join(missing)}.")
        self.algorithm, self.obs_spec = driver.completed(algorithm), spaces.for_jax(obs_spec)
        self.dense_spec = self.obs_spec  # For compact observations, their backend sets it.
        space = getattr(algorithm, "action_space", None)
        self.space = space if isinstance(space, ActionSpace) else None
        self.num_actions = self.space.num_outputs if self.space else spaces.num_actions(action_spec)
        self.seed = SEED.check("seed", seed)
        self.follow: Callable[[], Simulator] | None = None  # Gives the environment as it is now.
        self._plans = self.algorithm.needs_simulator
        self.num_envs: int = self.algorithm.num_envs
        self.has_num_envs_set = False
        self._needs_failures = self.algorithm.needs_failures
        self._quick_to_compile = self.algorithm.quick_to_compile
        self._has_columns = True  # Until it is known not to.
        self._intake = mailbox.Intake(obs_spec)
        self._check_masks()
        self.bundle = _first_bundle(self.algorithm, self.seed, self.obs_spec, self.num_actions)
        self._mailbox = mailbox.Mailbox(self.obs_spec, self.space.size if self.space else None)

    # Training.

    def attach(self, environment: dm_env.Environment) -> None:
        if self._plans or self._needs_failures:
            self.follow = self.follower(environment)

    def set_num_envs(self, num_envs: int) -> None:
        """With another number, it keeps what it has learned, and its buffers start empty."""
        algorithm = driver.with_num_envs(self.algorithm, num_envs)
        if algorithm.num_envs != self.num_envs:
            fresh = _first_bundle(algorithm, self.seed, self.obs_spec, self.num_actions)
            self.bundle = _with_what_was_learned(fresh, self.catch_up())
            self.algorithm, self.num_envs = algorithm, algorithm.num_envs
        self.has_num_envs_set = True

    def select_action(self, timestep: dm_env.TimeStep) -> Any:
        timestep = self._intake.to_act_on(timestep)
        if self._plans or self.num_envs > 1:
            entries = self._only_act(timestep)
        else:
            self._mailbox.put_timestep(timestep)
            entries = self._exchange()
        action = self.space.from_vector(entries) if self.space else entries[0]
        if self.space:
            self._intake.keep_action(action)
        masks.check_obeyed(timestep.observation, action)
        return action

    def update(self, timestep: dm_env.TimeStep, action: Any, new_timestep: dm_env.TimeStep) -> None:
        if self.num_envs > 1:
            raise ValueError(
                f"This agent learns from {self.num_envs} environments at once. To go on with one, "
                "set agent.num_envs = 1, which empties its buffers and keeps what it has learned."
            )
        timestep, new_timestep = self._intake.to_learn_from(timestep, new_timestep)
        failed = False
        if self._needs_failures:
            follow = self._attached("needs to be told of failures")
            failed = new_timestep.last() and follow().failed()
        if self.space:
            action = self.space.to_vector(self._intake.as_chosen(action))
        else:
            spaces.check_action(action, self.num_actions)
        self.catch_up()
        self._mailbox.put_transition(timestep, action, new_timestep, failed)

    def catch_up(self) -> Bundle:
        """Learns from the pending transition, if any, and returns the state."""
        if self._mailbox.has_transition:
            self._exchange()
        return self.bundle

    def pack(self) -> Bundle:
        """Readies the state for many short calls."""
        if not self.bundle.layout.is_packed:
            self.bundle = bundles.pack(bundles.unpack(self.bundle))
        return self.bundle

    def advance(self, function: Callable[..., tuple[list[Any], Any]], *arguments: Any) -> Any:
        """Calls `function(bundle, ...) -> (its new arrays, result)`, which consumes the bundle.

        An interrupt between consuming the state and storing the new one would cost a notebook its
        agent. Python raises it only while running Python code, so none may run in between:
        `extend` stores the outputs, and they must be in built-in containers.
        """
        jitted = xla.jit_in_place(function, self._quick_to_compile)
        call = itertools.starmap(jitted, [(self.bundle, *arguments)])
        outputs: list[tuple[list[Any], Any]] = []
        try:
            outputs.extend(call)
        finally:
            if outputs:
                self.bundle.arrays = outputs[0][0]
        return outputs[0][1]

    def replace(self, **fields: Any) -> None:
        """Copies new values into these fields of the carry."""
        self.bundle = _replaced(self.catch_up(), fields)

    def divergence(self) -> FloatingPointError:
        metrics, _, steps = jax.device_get(_status(self.bundle))
        losses = ", ".join(f"{name} = {value:.3g}" for name, value in metrics.items())
        return FloatingPointError(
            f"The loss is NaN or infinite at step {steps} ({losses}). Try a lower learning rate, "
            "or smaller rewards and observations if they are very large."
        )

    def _exchange(self) -> list[Any]:
        """Hands the mailbox's contents to the algorithm, and returns the entries of its action."""
        before = self.pack().arrays
        try:
            reply = self.advance(mailbox.update_and_act, self._mailbox.message)
            *action, healthy = np.asarray(reply).tolist()
        except KeyboardInterrupt:
            self.bundle.arrays[0].block_until_ready()  # The call may still be reading the mailbox.
            raise
        finally:
            if self.bundle.arrays is not before:
                self._mailbox.clear()
        if not healthy:
            raise self.divergence()
        return action

    def _only_act(self, timestep: dm_env.TimeStep) -> list[Any]:
        reason = "plans from the true state of its environment"
        simulator = self._attached(reason)() if self._plans else None
        self.catch_up()
        self.pack()
        self._mailbox.put_timestep(timestep)
        try:
            return np.ravel(self.advance(mailbox.act, self._mailbox.message, simulator)).tolist()
        finally:
            self._mailbox.clear()

    def _attached(self, reason: str) -> Callable[[], Simulator]:
        if self.follow is None:
            raise ValueError(
                f"This agent {reason}. Call agent.attach(environment) first, or use bsuite_zoo's "
                "experiment.run."
            )
        return self.follow

    # Looking at the agent. None of this changes it.

    @property
    def steps(self) -> int:
        """Counts the steps that it has been given, a pending one included."""
        return int(_status(self.bundle)[2]) + self._mailbox.has_transition

    @property
    def sgd_steps(self) -> int:
        return int(_status(self.bundle)[1])

    def losses(self) -> dict[str, float]:
        """Returns the metrics of the latest SGD step, which are NaN before the first."""
        metrics, sgd_steps, _ = jax.device_get(_status(self.catch_up()))
        return {name: float(value) if sgd_steps else np.nan for name, value in metrics.items()}

    def diagnose(self) -> dict[str, float]:
        statistics = jax.device_get(_diagnose(self.catch_up()))
        return self.losses() | {name: float(value) for name, value in statistics.items()}

    def call(self, method: str, *arguments: Any) -> Any:
        """Returns `algorithm.method(agent_state, *arguments)`."""
        return _call(self.catch_up(), method, *arguments)

    def log_columns(self) -> dict[str, int]:
        counts = _log_columns(self.catch_up()) if self._has_columns else {}
        self._has_columns = bool(counts)
        return {name: int(count) for name, count in counts.items()}

    def as_arrays(self, observation: Observation) -> Observation:
        arrays = spaces.zeros(self.obs_spec)
        spaces.write(arrays, observation)
        return arrays

    # Refusing an environment that does not suit the agent.

    def check_fit(self, obs_spec: Spec, action_spec: Spec, name: str) -> None:
        obs_spec = spaces.for_jax(obs_spec)
        own_spec = self.obs_spec if isinstance(obs_spec, OneHot) else self.dense_spec
        needed, built = (jax.tree.map(lambda x: x.shape, spec) for spec in (obs_spec, own_spec))
        if self.space and not spaces.is_discrete(action_spec):
            action_spaces.check_within(self.space.spec(), action_spec)
            theirs: Any = "such"
            fits = ActionSpace.of(action_spec).structure == self.space.structure
        else:
            theirs = spaces.num_actions(action_spec)
            fits = not self.space and theirs == self.num_actions
        if built not in (None, needed) or not fits:
            actions = self.space.spec() if self.space else self.num_actions
            raise ValueError(
                f"{name} has observations of shape {needed} and {theirs} actions, but "
                f"the agent was built for {self.obs_spec} and {actions}."
            )

    def check_not_rounded(self, obs_spec: Spec) -> None:
        own = jax.tree.leaves(self.obs_spec)
        wide = jax.tree.leaves(spaces.widened(self.obs_spec, obs_spec))
        if [spec.dtype for spec in own] != [spec.dtype for spec in wide]:
            raise ValueError(
                "The agent was built for whole numbers, so it would cut off the fractions of these "
                "observations. Build it from this environment's observation_spec."
            )

    def check_actions(self, environment: dm_env.Environment) -> None:
        ours = self.space.spec() if self.space else specs.DiscreteArray(self.num_actions)
        action_spaces.check_within(ours, spec_of(environment, "action_spec"))

    def check_twin(self, twin: Any, name: str) -> None:
        """Takes the environment's pure form, or None if it has none."""
        if self._needs_failures and not (twin and twin.knows_failures):
            raise ValueError(
                f"{name} does not say what a failure is. Use one of bsuite's, or a pure one with a "
                "method `failed`, or build the agent in Python with a failure_fn."
            )
        if self._plans or self.num_envs > 1:
            _require_memory_with.eval_shape(self.bundle, twin)

    def _check_masks(self) -> None:
        """Any other mask that is not obeyed is refused when an action first goes against it."""
        names = [name for name, _ in masks.find(self.obs_spec)]
        if names and self.space:
            raise ValueError(f"The environment gives {names[0]}. {masks.NOT_DISCRETE}")
        if names and self._plans:
            raise ValueError(
                f"This agent plans in a twin, which has no mask such as {names[0]}. Use muzero."
            )

    def follower(self, environment: dm_env.Environment) -> Any:
        """Returns a function that gives the environment's twin, in the state that it is then in."""
        kind, twin = type(environment).__name__, twin_of(environment)
        if self._plans and not twin:
            raise ValueError(
                f"This agent plans in a twin of its environment, and this {kind} has none. Use "
                "a pure environment, or one from bsuite_zoo.environments.load, or muzero, which "
                "learns its own model."
            )
        compact, name = isinstance(self.obs_spec, OneHot), f"This {kind}"
        if twin:
            self.check_fit(environment.observation_spec(), environment.action_spec(), name)
        self.check_twin(twin.compact() if twin and compact else twin, name)
        return follower(environment, compact)


@dataclasses.dataclass(frozen=True)
class _Shapes:
    """What fixes an agent's shapes, in a form that `jit` can hash and cannot confuse."""

    algorithm: bundles.Layout
    observations: bundles.Layout
    bounds: str
    num_actions: int
    obs_spec: Spec = dataclasses.field(compare=False)


def _first_bundle(algorithm: Algorithm, seed: int, obs_spec: Spec, num_actions: int) -> Bundle:
    # Left to JAX, a rate would be float64 under `jax_enable_x64`, and promote the parameters.
    tree = jax.tree.map(
        lambda x: jnp.asarray(x, jnp.float32 if isinstance(x, float) else None), algorithm
    )
    bounds = repr([json_specs.dump(spec) for spec in jax.tree.leaves(obs_spec)])
    layouts = bundles.layout_of(tree), bundles.layout_of(obs_spec)
    shapes = _Shapes(*layouts, bounds, num_actions, obs_spec)
    try:
        return jax.block_until_ready(_init(jax.tree.leaves(tree), driver.root_key(seed), shapes))
    except jax.errors.JaxRuntimeError as error:
        if "memory" not in str(error).lower():
            raise
        raise MemoryError(f"The agent does not fit in the free memory. {driver.SMALLER}") from error


@functools.partial(xla.jit_unoptimised, static_argnums=2)
def _init(leaves: list[Any], root: jax.Array, shapes: _Shapes) -> Bundle:
    algorithm = shapes.algorithm.structure.unflatten(leaves)
    actions = specs.DiscreteArray(shapes.num_actions)
    return _copied(algorithm, driver.init(algorithm, root, shapes.obs_spec, actions))


@bundles.reader
def _require_memory_with(algorithm: Algorithm, carry: Carry, twin: Any) -> None:
    step, _ = driver.trace_step(algorithm, carry.state, twin.observation_spec(), twin)
    driver.require_memory(step)


@bundles.reader
def _replaced(algorithm: Algorithm, carry: Carry, fields: dict[str, Any]) -> Bundle:
    return _copied(algorithm, carry._replace(**fields))


@bundles.reader
def _with_what_was_learned(algorithm: Algorithm, fresh: Carry, trained: Bundle) -> Bundle:
    _, carry = bundles.unpack(trained)
    state = fresh.state._replace(training=carry.state.training)
    return _copied(algorithm, carry._replace(state=state, extras=fresh.extras))


def _copied(algorithm: Algorithm, carry: Carry) -> Bundle:
    """Training consumes a bundle, so it must share no array with anything else."""
    return bundles.loose(jax.tree.map(jnp.copy, (algorithm, carry)))


@bundles.brief_reader
def _log_columns(algorithm: Algorithm, carry: Carry) -> Metrics:
    if algorithm.num_envs == 1:
        return algorithm.log_columns(carry.state)
    each = jax.vmap(algorithm.log_columns, [AgentState(None, 0, 0)])(carry.state)
    return jax.tree.map(jnp.sum, each)


@bundles.brief_reader
def _status(algorithm: Algorithm, carry: Carry) -> tuple[Metrics, jax.Array, jax.Array]:
    return carry.metrics, carry.learned, carry.observed


@bundles.reader
def _diagnose(algorithm: Algorithm, carry: Carry) -> Metrics:
    """Is a program of its own, so that training is the same with and without it."""
    key = driver.key_for(carry.root, Purpose.DIAGNOSE, carry.observed)
    state = driver.pooled(algorithm, carry.state)
    return driver.checked_metrics("diagnose", algorithm.diagnose(state, key))


@functools.partial(bundles.reader, static_argnums=1)
def _call(algorithm: Algorithm, carry: Carry, method: str, *arguments: Any) -> Any:
    return getattr(algorithm, method)(driver.of_first_env(algorithm, carry.state), *arguments)
