"""Changes what an agent sees of an environment, and nothing else. Masks stay as they are."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple, Self

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from ..checks import kinds
from ..checks.names import explain_unknown
from ..checks.pixels import FloatPixels, brightest
from . import base, checking, guarded, masks
from .base import Complete, Observation, Spec, State, forwarded, spec_of, static
from .limits import Limit
from .wrappers import Forwarding

_LARGEST_GAIN = 4.0
_LONGEST_AXIS = 4096  # To rotate.
_KINDS = {
    "noise": kinds.NON_NEGATIVE,
    "distractors": kinds.whole(0, 10**6),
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
        plain = guarded.completed(environment)
        return Perturbed(plain, _maps(plain.observation_spec(), how, maps_seed), how)
    checking.CheckedEnvironment(environment)  # Refuses what is no environment.
    return PerturbedDmEnv(environment, how, maps_seed, noise_seed)


def spec_after(obs_spec: Spec, how: Perturbation) -> Spec:
    if not how.changes():
        return obs_spec
    leaves, structure = jax.tree.flatten(obs_spec)
    places = _places(obs_spec)
    for place in places:
        shape, unit = leaves[place].shape, brightest(leaves[place])
        if how.distractors and place == places[0]:
            shape = (math.prod(shape) + how.distractors,)
        leaves[place] = specs.Array(shape, np.float32) if unit == 1 else FloatPixels(shape, unit)
    return jax.tree.unflatten(structure, leaves)


def _places(obs_spec: Spec) -> list[int]:
    """Returns those of the arrays to perturb, among an observation's leaves."""
    places = []
    for place, (path, spec) in enumerate(jax.tree.leaves_with_path(obs_spec)):
        if not checking.is_numeric(spec):
            raise ValueError(f"Only arrays of numbers can be perturbed, not {spec!r}.")
        if not masks.names_a_mask(jax.tree_util.keystr(path[-1:], simple=True)):
            places.append(place)
    if not places:
        raise ValueError(f"The observations {obs_spec!r} have nothing to perturb.")
    return places


class _Map(NamedTuple):
    """The fixed change of one array of an observation."""

    rotations: list[Any]  # An orthogonal matrix for each axis, or none.
    gain: Any
    offset: Any
    unit: Any  # Of the offset, the noise and the distractors: 1, or the brightest pixel.


def _maps(obs_spec: Spec, how: Perturbation, seed: int) -> dict[int, _Map]:
    leaves = jax.tree.leaves(obs_spec)
    return {place: _draw(leaves[place], how, [seed, place]) for place in _places(obs_spec)}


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
    unit = np.float32(brightest(spec))
    return _Map(rotations, np.float32(gain), np.float32(offset), unit)


def _show(observation: Observation, maps: dict[int, _Map], how: Perturbation, draws: Any) -> Any:
    """Computes in NumPy if `draws` is its generator, and in JAX if it is `_Draws`."""
    numpy: Any = jnp if isinstance(draws, _Draws) else np
    leaves, structure = jax.tree.flatten(observation)
    for place, own in maps.items():
        x = numpy.asarray(leaves[place], np.float32)
        for rotation in own.rotations:  # Each takes the first axis, and puts it last.
            x = numpy.tensordot(x, rotation, (0, 0))
        x = x * own.gain + own.unit * own.offset
        if how.noise:
            x = x + own.unit * how.noise * draws.normal(size=x.shape)
        if how.distractors and place == min(maps):
            x = numpy.append(x, own.unit * draws.integers(2, size=how.distractors))
        leaves[place] = numpy.asarray(x, np.float32)
    return jax.tree.unflatten(structure, leaves)


class _Draws:
    """Stands in for a NumPy generator, and draws normals and coin flips from a JAX key."""

    def __init__(self, key: jax.Array) -> None:
        self._key, self._count = key, 0

    def normal(self, size: tuple[int, ...]) -> jax.Array:
        return jax.random.normal(self._next_key(), size, jnp.float32)

    def integers(self, high: Literal[2], size: int) -> jax.Array:
        return jax.random.bernoulli(self._next_key(), shape=(size,))

    def _next_key(self) -> jax.Array:
        """The environment gets the key itself, so these keep clear of what it may fold in."""
        self._count += 1
        return jax.random.fold_in(self._key, np.uint32(2**32 - 1000 - self._count))


class Perturbed(Complete):
    """Has the state and the draws of the plain environment."""

    plain: Complete
    maps: dict[int, _Map]
    how: Perturbation = static()

    action_spec = forwarded("action_spec")
    column_names = forwarded("column_names")
    log_columns = forwarded("log_columns")
    knows_failures = forwarded("knows_failures")
    failed = forwarded("failed")
    max_episode_steps = forwarded("max_episode_steps")
    zoo_adaptations = forwarded("zoo_adaptations")
    own_return = forwarded("own_return")
    is_sound = forwarded("is_sound")

    def observation_spec(self) -> Spec:
        return spec_after(self.plain.observation_spec(), self.how)

    def reset(self, key: jax.Array) -> tuple[State, dm_env.TimeStep]:
        return self._shown(*self.plain.reset(key), key)

    def step(self, state: State, key: jax.Array, action: Any) -> tuple[State, dm_env.TimeStep]:
        return self._shown(*self.plain.step(state, key, action), key)

    def _shown(self, state: State, timestep: dm_env.TimeStep, key: jax.Array) -> Any:
        seen = _show(timestep.observation, self.maps, self.how, _Draws(key))
        return state, timestep._replace(observation=seen)

    def limited(self, limit: Limit) -> Complete:
        return dataclasses.replace(self, plain=self.plain.limited(limit))

    def misfit(
        self, timestep: dm_env.TimeStep, state: State, steps: int, episode: int
    ) -> Exception:
        return self.plain.misfit(timestep._replace(observation=None), state, steps, episode)


class PerturbedDmEnv(Forwarding):
    def __init__(self, plain: Any, how: Perturbation, maps_seed: int, noise_seed: int) -> None:
        super().__init__(plain)
        spec = spec_of(plain, "observation_spec")
        self._maps, self._how = _maps(spec, how, maps_seed), how
        self._generator = np.random.default_rng(noise_seed)
        self._checker = checking.Checker(spec)  # The new spec has no bounds to check against.

    def observation_spec(self) -> Spec:
        return spec_after(super().observation_spec(), self._how)

    def reset(self) -> dm_env.TimeStep:
        return self._shown(self._checker.first(self._plain.reset()))

    def step(self, action: Any) -> dm_env.TimeStep:
        self._checker.count_step()
        return self._shown(self._checker.check(self._plain.step(action), is_outcome=True))

    def _shown(self, timestep: dm_env.TimeStep) -> dm_env.TimeStep:
        seen = _show(timestep.observation, self._maps, self._how, self._generator)
        return timestep._replace(observation=seen)
