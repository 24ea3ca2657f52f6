"""The two faces of an agent: a stateful `Agent`, and the pure `Algorithm` behind ours."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import dm_env
import jax

from ..networks.pure import Memory, Observation, Spec

__all__ = [
    "Action",
    "ActorState",
    "Agent",
    "AgentState",
    "Algorithm",
    "Aux",
    "Decision",
    "Extras",
    "Memory",
    "Metrics",
    "Observation",
    "Simulator",
    "Spec",
    "Transition",
]

Action = int
Metrics = dict[str, jax.Array]  # Named scalars.
Aux = dict[str, Any]  # What a loss returns beside its value: metrics, and whatever `learn` needs.
ActorState = Any  # A pytree that `act` carries from step to step.
Extras = Any  # A pytree that `act` hands to `observe`.
Decision = tuple[jax.Array, ActorState, Extras]  # An action, and those two.


class Agent(abc.ABC):
    """Chooses actions and learns from their results. The interface is that of bsuite's agents."""

    @abc.abstractmethod
    def select_action(self, timestep: dm_env.TimeStep) -> Action:
        """Draws an action from the agent's policy."""

    @abc.abstractmethod
    def update(
        self, timestep: dm_env.TimeStep, action: Action, new_timestep: dm_env.TimeStep
    ) -> None:
        """Learns that taking `action` at `timestep` led to `new_timestep`."""

    def act(self, timestep: dm_env.TimeStep) -> Action:
        """The same call as `select_action`."""
        return self.select_action(timestep)


class AgentState(NamedTuple):
    """All that changes as an algorithm runs. Each part is a pytree of fixed shapes and dtypes."""

    training: Any = ()  # What `sgd_step` changes: parameters and optimiser state.
    actor: ActorState = ()  # What `act` changes, such as the ensemble member in use.
    buffer: Any = ()  # What `observe` changes: stored experience.


class Transition(NamedTuple):
    """One step. `new_timestep.discount` controls bootstrapping, and `.last()` ends the episode."""

    timestep: dm_env.TimeStep
    action: jax.Array
    new_timestep: dm_env.TimeStep
    extras: Extras = ()  # What `act` returned along with the action.


class Simulator(Protocol):
    """The environment as a pure function, for an algorithm that plans."""

    @property
    def state(self) -> Any:
        """The environment's true state now."""

    def step(self, state: Any, key: jax.Array, action: jax.Array) -> tuple[Any, dm_env.TimeStep]:
        """Returns what would follow an action. The real environment stays as it is."""


class Algorithm(Protocol):
    """An agent as pure, jittable functions, written for a single unbatched run.

    On each step a backend calls `act`, then `observe`, then `learn` if `ready`. Timesteps hold
    arrays; the first of an episode has reward 0 and discount 1. Each call gets a fresh key.
    """

    def init(self, key: jax.Array, obs_spec: Spec, action_spec: Spec) -> AgentState:
        """Returns the state before any experience."""

    def act(self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep) -> Decision:
        """Returns an action, the new `state.actor`, and extras for `observe`."""

    def observe(self, state: AgentState, key: jax.Array, transition: Transition) -> AgentState:
        """Stores a transition."""

    def ready(self, state: AgentState) -> jax.Array | bool:
        """Says whether to learn now."""

    def learn(self, state: AgentState, key: jax.Array) -> tuple[AgentState, Metrics]:
        """Takes a batch from the buffer and does an `sgd_step`."""

    # All that follows is optional.

    off_policy: bool = False  # It can learn from the actions of others, as in a mixture.
    respects_masks: bool = False  # It takes no action that `policies.allowed` forbids.
    compact_observations: bool = False  # It takes a `networks.OneHot` in place of a sparse grid.
    needs_simulator: bool = False  # The backends call `plan` in place of `act`.
    needs_failures: bool = False  # `observe` has a further argument: whether the step failed.
    step_cost: float = 1.0  # Roughly, in steps of DQN. Sweeps and estimates plan by it.
    steps_per_update: int = 1  # Typically. It changes only the speed of a batch of runs.
    quick_to_compile: bool = False  # It compiles a third sooner, but large arrays may be slower.

    # With several environments, each has an actor state and a buffer of its own, and all `act` and
    # `observe` at once. Then each has a turn to `learn`, if `ready`. Those two get the buffer that
    # `pooled(buffers, env)` makes of all the buffers [num_envs, ...] in the turn of `env`.
    pooled: Callable[..., Any] | None = None  # None, and it takes only one environment.
    default_num_envs: int = 1
    num_envs: int = 1  # A run sets it.

    # Maps (state, timestep) to the value of that timestep, with which a planner ends its rollouts.
    state_value: Callable[..., jax.Array] | None = None

    def act_greedily(
        self, state: AgentState, key: jax.Array, timestep: dm_env.TimeStep
    ) -> tuple[jax.Array, ActorState]:
        """Acts without exploring, for `evaluate`."""
        return self.act(state, key, timestep)[:2]

    def plan(
        self,
        state: AgentState,
        key: jax.Array,
        timestep: dm_env.TimeStep,
        simulator: Simulator,
        greedy: bool = False,
    ) -> Decision:
        """Returns what `act` does, with the environment's true state at hand."""
        return self.act(state, key, timestep)

    def diagnose(self, state: AgentState, key: jax.Array) -> Metrics:
        """Returns statistics for `--diagnostics`, beside the metrics of `learn`."""
        return {}

    def log_columns(self, state: AgentState) -> Metrics:
        """Returns running counts, which become columns of the log."""
        return {}

    def recorded_outputs(
        self, state: AgentState, timestep: dm_env.TimeStep
    ) -> dict[str, jax.Array]:
        """Returns the values or logits before acting on a timestep, for recorded episodes."""
        return {}
