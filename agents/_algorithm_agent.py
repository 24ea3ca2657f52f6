"""The one class that turns any `Algorithm` into a `base.Agent`."""

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import dm_env
import jax
import numpy as np

from . import _calls, _driver, _specs, _xla, base
from ._action_space import ActionSpace
from ._bundle import Bundle
from ._hyperparameters import COUNT, SEED
from ._mailbox import Mailbox


class AlgorithmAgent(base.Agent):
    """Holds an algorithm's state and drives it from Python.

    Entering JAX costs more than a small agent's SGD step, so `update` keeps its transition until
    the next call of any method, and with `select_action` the two share one jitted call.
    """

    def __init__(
        self, algorithm: base.Algorithm, obs_spec: Any, action_spec: Any, seed: int = 0
    ) -> None:
        if missing := _driver.missing_methods(algorithm):
            raise ValueError(f"{algorithm!r} is no Algorithm: it lacks {', '.join(missing)}.")
        self._algorithm = algorithm
        self._obs_spec = _specs.for_jax(obs_spec)
        space = getattr(algorithm, "action_space", None)
        self._space = space if isinstance(space, ActionSpace) else None
        self._num_actions = (
            self._space.num_outputs if self._space else _specs.num_actions(action_spec)
        )
        seed = SEED.check("seed", seed)
        self._held = _calls.init(algorithm, seed, self._obs_spec, self._num_actions)
        self._mailbox = Mailbox(self._obs_spec, self._space.size if self._space else None)

    @classmethod
    def _around(cls, algorithm: base.Algorithm, obs_spec: Any, action_spec: Any, seed: int) -> Self:
        """Builds a subclass around an algorithm, bypassing its bsuite-style constructor."""
        agent = cls.__new__(cls)
        AlgorithmAgent.__init__(agent, algorithm, obs_spec, action_spec, seed)
        return agent

    def select_action(self, timestep: dm_env.TimeStep) -> base.Action:
        self._mailbox.put_timestep(timestep)
        action = self._exchange()
        return self._space.from_vector(action) if self._space else action[0]

    def update(
        self, timestep: dm_env.TimeStep, action: base.Action, new_timestep: dm_env.TimeStep
    ) -> None:
        if not self._space:
            self._check_action(action)
        taken = self._space.to_vector(action) if self._space else action
        self._catch_up()
        self._mailbox.put_transition(timestep, taken, new_timestep)

    @property
    def state(self) -> Any:
        """A copy of the `TrainingState`, which further training leaves as it is."""
        return _calls.copy_training(self._catch_up())

    @property
    def losses(self) -> dict[str, float]:
        """The metrics of the latest SGD step; empty before the first."""
        metrics, sgd_steps, _ = jax.device_get(_calls.status(self._catch_up()))
        return {name: float(value) for name, value in metrics.items()} if sgd_steps else {}

    def evaluate(
        self, environment: dm_env.Environment, num_episodes: int = 10, seed: int = 0
    ) -> np.ndarray:
        """Returns the return of each of some greedy episodes, and leaves the agent unchanged."""
        returns, episode = np.zeros(COUNT.check("num_episodes", num_episodes)), 0
        for _, timestep in self._play_greedily(environment, len(returns), seed):
            returns[episode] += timestep.reward or 0.0
            episode += timestep.last()
        return returns

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves all of the agent, replay included, in the folder `path`. See `agents.load`."""
        from . import _saving  # It imports the agents that build on this class.

        _saving.save(self, path)

    def _play_greedily(
        self,
        environment: dm_env.Environment,
        num_episodes: int,
        seed: int,
        before: Callable[[dm_env.TimeStep, Any], None] | None = None,
    ) -> Iterator[tuple[Any, dm_env.TimeStep]]:
        """Yields each action with its result. `before` is shown each timestep and actor state."""
        root = _driver.root_key(SEED.check("seed", seed))
        held, actor, steps = self._catch_up(), None, itertools.count()
        mailbox, choose = Mailbox(self._obs_spec), self._greedy_policy(environment)
        for _ in range(num_episodes):
            timestep = environment.reset()
            while not timestep.last():
                if before:
                    before(timestep, actor)
                mailbox.put_timestep(timestep)
                chosen, actor = choose(held, actor, root, next(steps), mailbox.message)
                action = self._space.from_vector(chosen) if self._space else int(chosen)
                timestep = environment.step(action)
                yield action, timestep

    def _outputs(self, timestep: dm_env.TimeStep, actor: Any = None) -> dict[str, np.ndarray]:
        """Returns the values or logits at a timestep that is yet to be acted on."""
        seen = _specs.zeros(self._obs_spec)
        _specs.write(seen, timestep.observation)
        step = dm_env.TimeStep(np.int32(timestep.step_type), np.float32(0), np.float32(1), seen)
        return jax.device_get(_calls.outputs(self._catch_up(), actor, step))

    def _counters(self) -> dict[str, int]:
        """Returns the columns that the algorithm adds to a log."""
        if not hasattr(self._algorithm, "_counters"):
            return {}
        return {name: int(count) for name, count in _calls.counters(self._catch_up()).items()}

    def _greedy_policy(self, environment: dm_env.Environment) -> Callable[..., Any]:
        return _calls.act_greedily

    def _check_fit(self, obs_spec: Any, action_spec: Any, name: str) -> None:
        both = _specs.for_jax(obs_spec), self._obs_spec
        needed, built = (jax.tree.map(lambda leaf: leaf.shape, spec) for spec in both)
        num_actions = _specs.num_actions(action_spec)
        actions = self._space.spec() if self._space else self._num_actions
        if built not in (None, needed) or self._space or actions != num_actions:
            raise ValueError(
                f"{name} has observations of shape {needed} and {num_actions} actions, but "
                f"the agent was built for {self._obs_spec} and {actions}."
            )

    def _diagnose(self) -> dict[str, float]:
        """Returns the losses, which are NaN before the first SGD step, and further statistics."""
        held = self._catch_up()
        (losses, sgd_steps, _), more = jax.device_get((_calls.status(held), _calls.diagnose(held)))
        losses = losses if sgd_steps else dict.fromkeys(losses, np.nan)
        return {name: float(value) for name, value in (losses | more).items()}

    def _check_action(self, action: base.Action) -> None:
        if not 0 <= action < self._num_actions or action != int(action):
            raise ValueError(f"action must be from 0 to {self._num_actions - 1}, not {action!r}.")

    def _inspect(self, function: Callable[..., Any], observation: Any, *more: Any) -> Any:
        """Returns `function(algorithm, training_state, observation, *more)`."""
        arrays = _specs.zeros(self._obs_spec)
        _specs.write(arrays, observation)
        return jax.tree.map(np.array, _calls.apply(self._catch_up(), function, arrays, *more))

    def _catch_up(self) -> Bundle:
        """Learns from the pending transition, if any, and returns the state."""
        if self._mailbox.has_transition:
            self._exchange()
        return self._held

    def _exchange(self) -> list[Any]:
        """Hands the mailbox's contents to the algorithm, and returns the entries of its action."""
        before = self._held.arrays
        try:
            reply = self._advance(_calls.update_and_act, self._mailbox.message)
            *action, healthy = np.asarray(reply).tolist()
        except KeyboardInterrupt:
            self._held.arrays[0].block_until_ready()  # The call may still be reading the mailbox.
            raise
        finally:
            if self._held.arrays is not before:
                self._mailbox.clear()
        if not healthy:
            raise self._divergence()
        return action

    def _advance(self, function: Callable[..., tuple[list[Any], Any]], *arguments: Any) -> Any:
        """Calls `function(held, ...) -> (new arrays of held, result)`, which consumes `held`.

        An interrupt between consuming the state and storing the new one would cost a notebook its
        agent. Python raises it only while running Python code, so none may run in between:
        `extend` stores the outputs, and they must be in built-in containers.
        """
        call = itertools.starmap(_xla.jit_in_place(function), [(self._held, *arguments)])
        outputs: list[tuple[list[Any], Any]] = []
        try:
            outputs.extend(call)
        finally:
            if outputs:
                self._held.arrays = outputs[0][0]
        return outputs[0][1]

    def _divergence(self) -> FloatingPointError:
        metrics, _, steps = jax.device_get(_calls.status(self._held))
        losses = ", ".join(f"{name} = {value:.3g}" for name, value in metrics.items())
        return FloatingPointError(
            f"The loss is NaN or infinite at step {steps} ({losses}). Try a lower learning rate, "
            "and check that rewards and observations are finite."
        )


def is_pure(agent: Any) -> bool:
    """Says whether all that an agent does and knows is in its algorithm and that one's state."""
    return isinstance(agent, AlgorithmAgent) and all(
        getattr(getattr(type(agent), name), "__module__", "").startswith(f"{__package__}.")
        for name in ("select_action", "update")
    )
