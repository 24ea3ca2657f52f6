"""Changes what an agent sees of an environment, and nothing else. Masks stay as they are."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..checks import kinds, pixels
from ..checks.names import explain_unknown
from . import base, guarded, masks
from .base import Observation, Spec, State
from .checking import CheckedEnvironment, Checker, spec_of
from .complete import Complete, static
from .limits import Limit
from .wrappers import Forwarding

_LARGEST_GAIN = 4.0
_LONGEST_AXIS = 4096  # To rotate.
_DISTRACTORS = kinds.Kind(
    "a whole number from 0 to 10**6", kinds.WHOLE.convert, lambda n: 0 <= n <= 10**6
)
_KINDS = {
    "noise": kinds.NON_NEGATIVE,
    "distractors": _DISTRACTORS,
    "rotate": kinds.FLAG,
    "rescale": kinds.FLAG,
}


class Perturbation(NamedTuple):
    noise: float = 0.0
    distractors: int = 0
    rotate: bool = False
    rescale: bool = False

    @classmethod
    def of(cls, given: str | Iterable[str] | Mapping[str, Any] | None) -> Self:
        """Takes such as "noise=0.1,rotate", a list of such texts, or a dict."""
        if isinstance(given, Mapping):
            pairs = list(given.items())
        else:
            text = given if isinstance(given, str) else ",".join(map(str, given or ()))
            pairs = [_pair(term) for term in text.split(",") if term.strip() not in ("", "none")]
        values: dict[str, Any] = {}
        for name, value in pairs:
            if name not in _KINDS:
                raise ValueError(explain_unknown("perturbation", str(name), _KINDS))
            if name in values:
                raise ValueError(f"The perturbation {name} is given twice. Run each on its own.")
            values[name] = _KINDS[name].check(name, value)
        return cls(**values)

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}


def _pair(term: str) -> tuple[str, Any]:
    name, equals, text = (part.strip().lower() for part in term.partition("="))
    if not equals:
        return name, True if _KINDS.get(name) is kinds.FLAG else None
    try:
        return name, float(text)
    except ValueError:
        return name, {"true": True, "false": False}.get(text, text)


def perturbed(
    environment: Any,
    *,
    noise: float = 0.0,
    distractors: int = 0,
    rotate: bool = False,
    rescale: bool = False,
    seed: int = 0,
) -> Any:
    """Wraps a pure environment as a pure one, or a dm_env as a dm_env.

    Observations are rotated, then rescaled, then given Gaussian noise of that deviation, and then
    that many coin flips are appended. `seed` fixes the maps, and a dm_env's noise.
    """
    changes = {"noise": noise, "distractors": distractors, "rotate": rotate, "rescale": rescale}
    seed = kinds.SEED.check("seed", seed)
    return wrap(environment, Perturbation.of(changes), seed, seed)


def wrap(environment: Any, how: Perturbation, maps_seed: int, noise_seed: int) -> Any:
    if base.is_pure(environment):
        inner = guarded.completed(environment)
        return Perturbed(inner, _View.of(inner.observation_spec(), how, maps_seed), how)
    CheckedEnvironment(environment)  # Refuses what is no environment.
    view = _View.of(spec_of(environment, "observation_spec"), how, maps_seed)
    return PerturbedDmEnv(environment, view, how, noise_seed)


def spec_after(obs_spec: Spec, how: Perturbation) -> Spec:
    return _View.of(obs_spec, Perturbation(), 0).spec(obs_spec, how) if how.changes() else obs_spec


class _Map(NamedTuple):
    """The fixed change of one array of an observation."""

    rotations: list[Any]  # An orthogonal matrix for each axis, or none.
    gain: Any
    offset: Any
    unit: Any  # Of the offset, the noise and the distractors: 1, or the brightest pixel.


class _View(NamedTuple):
    maps: list[_Map | None]  # For each array of an observation. A mask has None.

    @classmethod
    def of(cls, obs_spec: Spec, how: Perturbation, seed: int) -> Self:
        maps: list[_Map | None] = []
        for place, (path, spec) in enumerate(jax.tree.leaves_with_path(obs_spec)):
            name = path and getattr(path[-1], "key", getattr(path[-1], "name", None))
            if not (isinstance(spec, specs.Array) and spec.dtype.kind in "biuf"):
                raise ValueError(f"Only arrays of numbers can be perturbed, not {spec!r}.")
            maps.append(None if masks.names_a_mask(name) else _draw(spec, how, [seed, place]))
        if not any(maps):
            raise ValueError(f"The observations {obs_spec!r} have nothing to perturb.")
        return cls(maps)

    def spec(self, obs_spec: Spec, how: Perturbation) -> Spec:
        leaves, structure = jax.tree.flatten(obs_spec)
        changed = [place for place, own in enumerate(self.maps) if own]
        for place in changed:
            shape = leaves[place].shape
            if how.distractors and place == changed[0]:
                shape = (int(np.prod(shape)) + how.distractors,)
            unit = pixels.brightest(leaves[place])
            leaves[place] = (
                specs.Array(shape, np.float32) if unit == 1 else pixels.FloatPixels(shape, unit)
            )
        return jax.tree.unflatten(structure, leaves)

    def show(self, observation: Observation, how: Perturbation, draws: "_Draws") -> Observation:
        leaves, structure = jax.tree.flatten(observation)
        numpy, coins_left = draws.numpy, how.distractors
        for place, own in enumerate(self.maps):
            if own is None:
                continue
            x = numpy.asarray(leaves[place], np.float32)
            for rotation in own.rotations:  # Each takes the first axis, and puts it last.
                x = numpy.tensordot(x, rotation, (0, 0))
            x = x * own.gain + own.unit * own.offset
            if how.noise:
                x = x + own.unit * how.noise * draws.normal(x.shape)
            if coins_left:
                x, coins_left = numpy.append(x, own.unit * draws.coins(coins_left)), 0
            leaves[place] = numpy.asarray(x, np.float32)
        return jax.tree.unflatten(structure, leaves)


def _draw(spec: specs.Array, how: Perturbation, seed: list[int]) -> _Map:
    turning, scaling = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
    gain, offset, rotations = np.ones(()), np.zeros(()), []
    if how.rescale:
        gain = _LARGEST_GAIN ** scaling.uniform(-1, 1, spec.shape)
        offset = scaling.uniform(-1, 1, spec.shape)
    for size in spec.shape if how.rotate else ():
        if size > _LONGEST_AXIS:
            raise ValueError(f"rotate takes axes of up to {_LONGEST_AXIS:,} entries, not {size:,}.")
        q, r = np.linalg.qr(turning.normal(size=(size, size)))
        rotations.append(np.float32(q * np.sign(np.diag(r))))  # Uniform over all such matrices.
    unit = np.float32(pixels.brightest(spec))
    return _Map(rotations, np.float32(gain), np.float32(offset), unit)


class _Draws:
    """The same two draws from a JAX key, or from a NumPy generator."""

    def __init__(self, source: Any) -> None:
        self._source, self._count = source, 0
        self.numpy: Any = np if isinstance(source, np.random.Generator) else jnp

    def normal(self, shape: tuple[int, ...]) -> Any:
        if self.numpy is np:
            return self._source.normal(size=shape)
        return jax.random.normal(self._next_key(), shape, jnp.float32)

    def coins(self, count: int) -> Any:
        if self.numpy is np:
            return self._source.integers(2, size=count)
        return jax.random.bernoulli(self._next_key(), shape=(count,))

    def _next_key(self) -> jax.Array:
        """The environment gets the key itself, so these keep clear of what it may fold in."""
        self._count += 1
        return jax.random.fold_in(self._source, np.uint32(2**32 - 1000 - self._count))


class Perturbed(Complete):
    """Has the state and the draws of the plain environment."""

    plain: Complete
    view: _View
    how: Perturbation = static()

    def observation_spec(self) -> Spec:
        return self.view.spec(self.plain.observation_spec(), self.how)

    def action_spec(self) -> Spec:
        return self.plain.action_spec()

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        return self._shown(*self.plain.reset(key), key)

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        return self._shown(*self.plain.step(state, key, action), key)

    def _shown(self, state: State, timestep: dm_env.TimeStep, key: jax.Array) -> Any:
        seen = self.view.show(timestep.observation, self.how, _Draws(key))
        return state, timestep._replace(observation=seen)

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.plain.column_names

    def log_columns(self, state: State, key: jax.Array, action: Any) -> dict[str, Any]:
        return self.plain.log_columns(state, key, action)

    @property
    def knows_failures(self) -> bool:
        return self.plain.knows_failures

    def failed(self, state: State) -> Any:
        return self.plain.failed(state)

    @property
    def max_episode_steps(self) -> int | None:
        return self.plain.max_episode_steps

    @property
    def zoo_adaptations(self) -> tuple[str, ...]:
        return self.plain.zoo_adaptations

    def own_return(self, state: State) -> Any:
        return self.plain.own_return(state)

    def limited(self, limit: Limit) -> Complete:
        return dataclasses.replace(self, plain=self.plain.limited(limit))

    def is_sound(self, state: State) -> Any:
        return self.plain.is_sound(state)

    def misfit(
        self, timestep: dm_env.TimeStep, state: State, steps: int, episode: int
    ) -> Exception:
        return self.plain.misfit(timestep._replace(observation=None), state, steps, episode)


class PerturbedDmEnv(Forwarding):
    def __init__(self, plain: Any, view: _View, how: Perturbation, seed: int) -> None:
        super().__init__(plain)
        self._view, self._how = view, how
        self._generator = np.random.default_rng(seed)
        self._plain_spec = spec_of(plain, "observation_spec")
        self._checker = Checker(self._plain_spec)  # The new spec has no bounds to check against.

    def observation_spec(self) -> Spec:
        return self._view.spec(self._plain_spec, self._how)

    def reset(self) -> dm_env.TimeStep:
        return self._shown(self._checker.first(self._plain.reset()))

    def step(self, action: Any) -> dm_env.TimeStep:
        self._checker.count_step()
        return self._shown(self._checker.check(self._plain.step(action), is_outcome=True))

    def _shown(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        seen = self._view.show(timestep.observation, self._how, _Draws(self._generator))
        return timestep._replace(observation=seen)
