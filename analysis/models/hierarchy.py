"""The two hierarchical models behind a comparison. docs/comparing.md gives them in full.

Shapes: A agents, S seeds, I ids, E experiments. A missing result is NaN.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy import linalg, special

from . import nuts

# Agents often tie exactly, say at 0 on every id. Without floors the likelihood has no maximum.
_LEAST_NOISE = 0.003
_LEAST_INTERACTION = 0.05
_ID_SCALE = 0.5


class Results(NamedTuple):
    scores: np.ndarray  # [A, S, I]
    experiment: np.ndarray  # [I], counting from 0.


class Posterior(NamedTuple):
    # For two agents, the draws [chains, draws, E] of the first's lead in score.
    lead: Callable[[int, int], np.ndarray]
    divergences: int


class _Data(NamedTuple):
    scores: Any  # [A, S, I], with 0 where missing.
    present: Any  # [A, S, I]
    member: Any  # [I, E], one-hot.
    contrasts: Any  # [E, A, A - 1]: orthonormal among the agents that ran E, and 0 elsewhere.
    seeded: Any  # [A]: whether it has several seeds. None if no agent has.


def _prepare(results: Results) -> _Data:
    present = ~np.isnan(results.scores)
    member = np.eye(results.experiment.max() + 1)[results.experiment]
    agents = len(present)
    contrasts = np.zeros((member.shape[1], agents, agents - 1))
    for basis, ran in zip(contrasts, (present.any(axis=1) @ member > 0).T, strict=True):
        basis[ran, : ran.sum() - 1] = linalg.helmert(ran.sum()).T
    seeded = present.any(axis=2).sum(axis=1) > 1
    floats = (np.nan_to_num(results.scores), present * 1.0, member, contrasts)
    return _Data(*floats, seeded * 1.0 if seeded.any() else None)


def _normal(name: str, shape: tuple[int, ...], mean: Any = 0.0, scale: Any = 1.0) -> jax.Array:
    return numpyro.sample(name, dist.Normal(mean, scale).expand(shape).to_event(len(shape)))


def _seed_luck(data: _Data, scale: float) -> jax.Array:
    """Returns [A, S, E]: what a seed adds to all its runs, and to all of one experiment's."""
    agents, seeds, _ = data.scores.shape
    whole, part = numpyro.sample("luck_scale", dist.HalfNormal(scale).expand([2]).to_event(1))
    luck = whole * _normal("luck", (agents, seeds, 1))
    luck += part * _normal("luck_by_experiment", (agents, seeds, data.member.shape[1]))
    return luck * data.seeded[:, None, None]


def _noise(name: str, shape: tuple[int, int]) -> jax.Array:
    """Returns a scale for each agent and experiment, alike within an experiment."""
    typical = _normal(f"{name}_typical", shape[1:], scale=1.5)
    return _LEAST_NOISE + 0.05 * jnp.exp(_normal(name, shape, typical))


def _rough_contrasts(data: _Data) -> tuple[jax.Array, jax.Array]:
    """Returns estimates [E, A - 1] and their errors [E, 1].

    Sampling in these units changes no result, and spares NUTS most of its warm-up.
    """
    count = data.present.sum(axis=1)
    ran, average = count > 0, data.scores.sum(axis=1) / jnp.maximum(count, 1)
    lead = (average - average.sum(axis=0) / ran.sum(axis=0)) * ran
    mean = lead @ data.member / jnp.maximum(ran @ data.member, 1)
    squares = (((lead - mean @ data.member.T) * ran) ** 2 @ data.member).sum(axis=0)
    variance = squares / (ran @ data.member).sum(axis=0) + _LEAST_NOISE**2
    error = jnp.sqrt(variance / data.member.sum(axis=0))
    return jnp.einsum("eac,ae->ec", data.contrasts, mean), error[:, None]


def _linear_model(data: _Data) -> None:
    agents, experiments = len(data.scores), data.member.shape[1]

    # Agent plus interaction, as contrasts: pairing pins these down far better than the level.
    agent = _normal("agent", (agents,), scale=0.3)
    interaction = _LEAST_INTERACTION + numpyro.sample("interaction", dist.HalfNormal(0.3))
    rough, unit = _rough_contrasts(data)
    prior = (agent @ data.contrasts - rough) / unit, interaction / unit
    contrast = rough + unit * _normal("contrast", (experiments, agents - 1), *prior)
    level = _normal("experiment", (experiments,), 0.5, 0.5)
    mean = level + jnp.einsum("eac,ec->ae", data.contrasts, contrast)

    count = data.present.sum(axis=1)
    divisor = jnp.maximum(count, 1)
    variance = _noise("id_noise", (agents, experiments)) ** 2 @ data.member.T
    scores, luck_of_sample = data.scores, jnp.zeros(())
    if data.seeded is not None:
        noise = _noise("seed_noise", (agents, experiments))
        luck = noise[:, None] * _seed_luck(data, scale=0.3)
        ran = jnp.minimum(data.present @ data.member, 1)
        luck_of_sample = (luck * ran).sum(axis=1) / jnp.maximum(ran.sum(axis=1), 1)
        scores = (scores - (luck - luck_of_sample[:, None]) @ data.member.T) * data.present
    average = scores.sum(axis=1) / divisor
    if data.seeded is not None:
        sigma = noise @ data.member.T
        squares = ((scores - average[:, None]) ** 2 * data.present).sum(axis=1)
        numpyro.factor("seeds", -((divisor - 1) * jnp.log(sigma) + squares / 2 / sigma**2).sum())
        variance += sigma**2 / divisor * data.seeded[:, None]
    numpyro.deterministic("mean", mean - luck_of_sample)

    # The agents' averages on an id share its Normal effect, which is integrated out.
    precision = (count > 0) / variance
    residual = average - mean @ data.member.T
    total = precision.sum(axis=0) + _ID_SCALE**-2
    shared = (precision * residual).sum(axis=0)
    squares = (precision * residual**2).sum(axis=0) - shared**2 / total
    spread = ((count > 0) * jnp.log(variance)).sum(axis=0) + jnp.log(total)
    numpyro.factor("ids", -(squares + spread).sum() / 2)


def _logistic_model(data: _Data) -> None:
    (agents, _, ids), experiments = data.scores.shape, data.member.shape[1]
    agent = _normal("agent", (agents, 1), scale=2.0)
    interaction = 1 + numpyro.sample("interaction", dist.HalfNormal(2.0))
    mean = _normal("experiment", (experiments,), scale=4.0) + agent
    mean += interaction * _normal("agent_by_experiment", (agents, experiments))
    difficulty = numpyro.sample("id_scale", dist.HalfNormal(4.0)) * _normal("id", (ids,))
    logits = numpyro.deterministic("logit", mean @ data.member.T + difficulty)[:, None]
    if data.seeded is not None:
        logits += _seed_luck(data, scale=0.5) @ data.member.T
    likelihood = data.scores * logits - data.present * jax.nn.softplus(logits)
    numpyro.factor("solved", likelihood.sum())


def fit_linear(results: Results, sampler: nuts.Sampler) -> Posterior:
    sites, divergences = sampler.run(_linear_model, _prepare(results), target_accept_prob=0.9)
    mean = sites["mean"]
    return Posterior(lambda a, b: mean[:, :, a] - mean[:, :, b], divergences)


def fit_logistic(results: Results, sampler: nuts.Sampler) -> Posterior:
    data = _prepare(results)
    sites, divergences = sampler.run(_logistic_model, data, target_accept_prob=0.9)
    chance, ran = special.expit(sites["logit"]), data.present.any(axis=1)

    def lead(a: int, b: int) -> np.ndarray:
        shared = data.member * (ran[a] & ran[b])[:, None]
        return (chance[:, :, a] - chance[:, :, b]) @ (shared / np.maximum(shared.sum(axis=0), 1))

    return Posterior(lead, divergences)
