"""Infers an agent's scores on the ids that it has not run. docs/estimate.md describes the model.

Scores are arrays over `suite.IDS`, with NaN for an id that was not run. Each *block* of ids is
inferred by itself, by importance sampling from its prior.
"""

import functools
import json
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers
from scipy import special

from ...environments import catalogue
from .. import suite

DRAWS = 2000
_PARTICLES = 4000
_CORRELATION = 0.15  # Between the errors of two blocks.
_MARGIN = 0.02  # Keeps the logits of 0 and 1 finite.
_LEAST_NOISE, _LEAST_STEP, _LEVEL_SPREAD = 0.02, 0.25, 2.5  # In logits, as is the next.
_STRAY_SHIFT, _STRAY_NOISE = 2.5, 0.7
_MOST_IDS, _MOST_STEPS, _MOST_SIZES = 60, 10, 23  # All blocks are padded, and share two programs.
_SOLVED = 0.25  # cartpole_swingup pays a half for one good episode, and little without one.


def _places(*experiments: str) -> list[int]:
    return [place for place, x in enumerate(suite.IDS) if suite.of(x).name in experiments]


_BASIC = suite.MEMBERS["basic"]
GRADED = {name: _places(name, f"{name}_noise", f"{name}_scale") for name in _BASIC}
GRADED["discounting_chain"] = _places("discounting_chain")
# In these, each id has a size of its own, and is solved or not.
SIZED = {
    name: _places(name)
    for name, experiment in suite.EXPERIMENTS.items()
    if experiment.varies and not experiment.punishes_spread
}


def setting_of(bsuite_id: str) -> tuple[str, Any]:
    """Is equal for ids that differ only in their seeds."""
    experiment = suite.of(bsuite_id)
    if experiment.name == "discounting_chain":  # Its seed says which of five delays pays more.
        return experiment.name, catalogue.SETTINGS[bsuite_id]["mapping_seed"] % 5
    return experiment.name, experiment.group_of(bsuite_id)


@functools.cache
def _paths(block: str) -> np.ndarray:
    """Says for each id which steps lead to its setting from the plain one: [ids, steps].

    The first is the plain level. A scale of 1,000 then takes the steps to 30 and to 1,000.
    """
    settings = []
    for bsuite_id in (suite.IDS[place] for place in GRADED[block]):
        own = catalogue.SETTINGS[bsuite_id]
        delay = setting_of(bsuite_id)[1] if block == "discounting_chain" else 0
        scale = np.log(own.get("reward_scale", 1))
        settings.append([own.get("noise_scale", 0), scale, -scale, delay])
    steps = [axis >= x for axis in np.transpose(settings) for x in np.unique(axis[axis > 0])]
    return np.column_stack([np.ones(len(settings)), *steps])


class Prior(NamedTuple):
    """What is usual among agents, by block. The models let an agent depart far from it."""

    steps: dict[str, Any]  # Their means and deviations [2, steps], in logits.
    noise: dict[str, Any]  # The deviation between runs [steps], where each step leads.
    reach: dict[str, Any]  # The chances that it solves none of the sizes, some, and all.

    @classmethod
    def fit(cls, sweeps: np.ndarray) -> Self:
        """Takes the scores of whole sweeps [agents, ids]."""
        steps, noise, reach = {}, {}, {}
        for block, places in GRADED.items():
            logits, paths = _logit(sweeps[:, places]), _paths(block)
            fitted = np.linalg.lstsq(paths, logits.T)[0].T
            steps[block] = np.array([fitted.mean(0), np.hypot(fitted.std(0), _LEAST_STEP)])
            steps[block][1, 0] = _LEVEL_SPREAD
            errors, last = logits - fitted @ paths.T, _last_steps(paths)
            each = [errors[:, last == step].std(axis=1, ddof=1) for step in np.unique(last)]
            noise[block] = np.exp(np.log(np.add(each, _LEAST_NOISE)).mean(axis=1))
        for block, places in SIZED.items():
            solved = sweeps[:, places] > _SOLVED
            counts = np.bincount(solved.any(axis=1) + solved.all(axis=1).astype(int), minlength=3)
            reach[block] = (counts + 2) / (counts + 2).sum()
        return cls(steps, noise, reach)

    @classmethod
    def shipped(cls) -> Self:
        return cls(**json.loads(resources.files(__package__).joinpath("prior.json").read_bytes()))


def draws(scores: np.ndarray, prior: Prior, seed: int = 0) -> np.ndarray:
    """Returns `DRAWS` whole sweeps [draws, ids] that agree with these scores."""
    found, rng = np.zeros((DRAWS, len(scores))), np.random.default_rng(seed)
    common = rng.normal(0, _CORRELATION**0.5, DRAWS)
    with jax.default_device(jax.devices("cpu")[0]):
        for number, (block, places) in enumerate((GRADED | SIZED).items()):
            key, own = np.array([seed, number], np.uint32), scores[places]
            infer = _draw_graded if block in GRADED else _draw_sized
            drawn = np.where(np.isnan(own), infer(key, block, own, prior)[:, : len(own)], own)
            # A Gaussian copula: an agent that beats the prior in one block tends to in the others.
            ranks = rng.normal(common, (1 - _CORRELATION) ** 0.5).argsort().argsort()
            found[:, places] = drawn[drawn.sum(axis=1).argsort()[ranks]]
    return found


# Graded experiments: a random walk over the settings, and noise between the runs of one.


class _Graded(NamedTuple):
    paths: Any
    step_means: Any
    step_deviations: Any
    noise: Any  # [ids]
    seen: Any
    logits: Any


def _graded_model(block: _Graded) -> jax.Array:
    """Returns the logits of new runs. A Kalman filter integrates out the Gaussian walk."""
    # One agent is deaf to a change of its rewards, and another is thrown by it.
    to_noise, to_scale = numpyro.sample("sensitivity", dist.LogNormal(-0.3, 1).expand([2]))
    factors = jnp.array([1, *[to_noise] * 5, *[to_scale] * 4])
    means, deviations = factors * block.step_means, factors * block.step_deviations
    noise = block.noise * numpyro.sample("unsteadiness", dist.LogNormal(0, 1)) + _LEAST_NOISE
    # Some runs learn where their like do not, or the reverse. Those form a second mode.
    chance = 0.6 * numpyro.sample("chance to stray", dist.Kumaraswamy(0.6, 1.2))
    shifts = jnp.array([0, numpyro.sample("shift", dist.Normal(0, _STRAY_SHIFT))])
    modes, noises = (
        dist.Categorical(jnp.array([1 - chance, chance])),
        jnp.hypot(noise[:, None], jnp.array([0, _STRAY_NOISE])),
    )

    def take_in(belief: Any, run: Any) -> Any:
        """A draw of the prior that moves as the mean does becomes one of the posterior."""
        (mean, covariance, steps), (path, seen, logit, noises, luck, error) = belief, run
        shared = covariance @ path
        expected = dist.Normal(path @ mean + shifts, jnp.sqrt(path @ shared + noises**2))
        mode = jnp.int32(luck > jax.nn.softmax(modes.logits + expected.log_prob(logit))[0])
        gain = seen * shared / expected.variance[mode]
        steps += gain * (logit - path @ steps - shifts[mode] - noises[mode] * error)
        mean, covariance = (
            mean + gain * (logit - expected.loc[mode]),
            covariance - jnp.outer(gain, shared),
        )
        return (mean, covariance, steps), (expected.loc, expected.scale)

    prior = (
        means,
        jnp.diag(deviations**2),
        numpyro.sample("new steps", dist.Normal(means, deviations)),
    )
    with numpyro.plate("ids", _MOST_IDS):
        draws = numpyro.sample("luck", dist.Uniform()), numpyro.sample("new errors", dist.Normal())
        runs = block.paths, block.seen, block.logits, noises, *draws
        (*_, steps), expected = jax.lax.scan(take_in, prior, runs)
        each = dist.MixtureSameFamily(modes, dist.Normal(*expected))
        numpyro.sample("scores", each.mask(block.seen > 0), obs=block.logits)
        new = dist.Normal((block.paths @ steps)[:, None] + shifts, noises)
        return numpyro.sample("new scores", dist.MixtureSameFamily(modes, new))


def _draw_graded(key: np.ndarray, block: str, scores: np.ndarray, prior: Prior) -> np.ndarray:
    paths, seen = _paths(block), ~np.isnan(scores)
    noise, logits = np.take(prior.noise[block], _last_steps(paths)), _logit(np.nan_to_num(scores))
    data = _Graded(
        _padded(paths, _MOST_IDS, _MOST_STEPS),
        *_padded(prior.steps[block], 2, _MOST_STEPS),
        *(_padded(x, _MOST_IDS) for x in (noise, seen, logits)),
    )
    shares = special.expit(np.asarray(_posterior(_graded_model, key, data)))
    return np.clip(shares * (1 + 2 * _MARGIN) - _MARGIN, 0, 1)


def _last_steps(paths: np.ndarray) -> np.ndarray:
    return (paths * np.arange(paths.shape[1])).argmax(axis=1)


def _logit(scores: np.ndarray) -> np.ndarray:
    return special.logit((scores + _MARGIN) / (1 + 2 * _MARGIN))


# Sized experiments: the agent solves a range of sizes, which has soft ends and exceptions.


class _Sized(NamedTuple):
    count: Any
    reach: Any
    seen: Any
    solved: Any


def _sized_model(block: _Sized) -> jax.Array:
    places, anywhere = jnp.arange(_MOST_SIZES), dist.Uniform(-0.5, block.count - 0.5)
    none_some_all = jnp.array([-jnp.inf, numpyro.sample("largest", anywhere), jnp.inf])
    largest = none_some_all[numpyro.sample("reach", dist.Categorical(block.reach))]
    fails_small_ones = numpyro.sample("fails small ones", dist.Bernoulli(0.1))
    smallest = jnp.where(fails_small_ones, numpyro.sample("smallest", anywhere), -jnp.inf)
    softness = numpyro.sample("softness", dist.LogNormal(-0.7, 1))
    within = jax.nn.sigmoid(jnp.minimum(largest - places, places - smallest) / softness)
    bad_luck = numpyro.sample("bad luck", dist.Kumaraswamy(0.2, 3))
    good_luck = numpyro.sample("good luck", dist.Kumaraswamy(0.1, 3))
    chances = within * (1 - bad_luck) + (1 - within) * good_luck
    solves = dist.Bernoulli(chances.clip(1e-6, 1 - 1e-6))
    numpyro.sample("scores", solves.mask(block.seen > 0), obs=block.solved)
    return numpyro.sample("new scores", solves)


def _draw_sized(key: np.ndarray, block: str, scores: np.ndarray, prior: Prior) -> np.ndarray:
    """Where success has degrees, those of the runs count, and one that is not yet seen."""
    seen, solved = ~np.isnan(scores), scores > _SOLVED
    data = _Sized(
        np.float32(len(scores)),
        np.float32(prior.reach[block]),
        *(_padded(x, _MOST_SIZES) for x in (seen, solved)),
    )
    found = np.asarray(_posterior(_sized_model, key, data))
    if suite.EXPERIMENTS[block].rule.solved_or_not:
        return found
    unforeseen = np.random.default_rng(key).uniform(0.5, 0.8, (DRAWS, 1))
    return found * (scores[solved].sum() + unforeseen) / (solved.sum() + 1)


# Inference.


@functools.partial(jax.jit, static_argnums=0)
def _posterior(model: Callable[[Any], jax.Array], key: Any, block: Any) -> jax.Array:
    """Resamples draws of the prior by their likelihood, and draws afresh the sites called "new".

    With few scores to a block, that is enough. Unlike NUTS, it takes discrete choices and several
    modes, and is quick enough for each round.
    """

    def weighed(key: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        sites = handlers.trace(handlers.seed(model, key)).get_trace(block)
        particle = {name: x["value"] for name, x in sites.items() if not name.startswith("new")}
        return sites["scores"]["fn"].log_prob(particle.pop("scores")).sum(), particle

    def predicted(key: jax.Array, particle: dict[str, Any]) -> jax.Array:
        return handlers.substitute(handlers.seed(model, key), particle)(block)

    keys = jax.random.split(
        jax.random.wrap_key_data(key, impl="philox4x32"), 1 + _PARTICLES + DRAWS
    )
    log_weights, particles = jax.vmap(weighed)(keys[1:-DRAWS])
    chosen = jax.random.choice(keys[0], _PARTICLES, (DRAWS,), p=jax.nn.softmax(log_weights))
    return jax.vmap(predicted)(keys[-DRAWS:], jax.tree.map(lambda x: x[chosen], particles))


def _padded(array: Any, *shape: int) -> np.ndarray:
    return np.pad(
        np.float32(array), [(0, n - m) for n, m in zip(shape, np.shape(array), strict=True)]
    )
