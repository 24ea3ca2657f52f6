"""The hierarchical model behind a comparison. docs/comparing.md gives it in full.

Shapes: A agents, S seeds, I ids, E experiments. A missing result is NaN.
"""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from numpyro import handlers
from scipy import linalg, special

from .. import suite
from ..runs import Run, grouped
from . import nuts

# Agents often tie exactly, say at 0 on every id. Without floors the likelihood has no maximum.
_LEAST_NOISE = 0.003
_LEAST_INTERACTION = 0.05
_ID_SCALE = 0.5
_MANY_IDS = 400


class Leads:
    """The posterior of each agent's lead over each other one, given paired runs."""

    def __init__(self, runs: Sequence[Run], agents: list[str], sampler: nuts.Sampler) -> None:
        self.agents, by_agent = agents, grouped(runs, "agent")
        self._ids = {agent: {run.bsuite_id for run in by_agent.get(agent, ())} for agent in agents}
        self._counts = collections.Counter((run.agent, run.experiment) for run in runs)
        self._experiments = _places(run.experiment for run in runs)
        self._binary = np.array([suite.EVERY[x].rule.solved_or_not for x in self._experiments])

        ids = _places(run.bsuite_id for run in runs)
        seeds = {agent: _places(run.seed for run in own) for agent, own in by_agent.items()}
        scores = np.full((len(agents), max(map(len, seeds.values())), len(ids)), np.nan)
        for run in runs:
            place = agents.index(run.agent), seeds[run.agent][run.seed], ids[run.bsuite_id]
            scores[place] = np.nan_to_num(run.score)  # It failed before it had a score.
        experiment = np.array([self._experiments[suite.of(x).name] for x in ids])
        self._parts = prepare(scores, experiment, self._binary)

        # Few ids leave the scales loose, which takes smaller steps. Those are then cheap.
        accept = 0.98 if len(ids) < _MANY_IDS else 0.9
        sites, self.divergences = sampler.run(_model, self._parts, target_accept_prob=accept)
        self._shape = sampler.chains, sampler.draws, len(self._experiments)
        self._means = sites.get("linear/mean", np.empty(0))
        self._chances = special.expit(sites.get("logistic/logit", 0))

    def summarise(self, pairs: list[tuple[str, str]], prob: float) -> Iterator[dict[str, Any]]:
        """Yields the mean lead within these pairs, overall and for each tag that they share."""
        leads, ids = collections.defaultdict(list), set()
        for a, b in pairs:
            ids |= self._ids[a] & self._ids[b]
            for name, lead in self._by_experiment(a, b).items():
                leads[name].append(lead)
        for tag in ("overall", *suite.TAGS):
            if names := [name for name in leads if tag in ("overall", *suite.EVERY[name].tags)]:
                draws = np.mean([np.mean(leads[name], axis=0) for name in names], axis=0)
                row = nuts.summarise(self._widened(draws, pairs, names), prob)
                row |= {"effect": row["mean"], "p_better": row["p_positive"]}
                row |= {key: min(max(row[key], -1.0), 1.0) for key in ("effect", "low", "high")}
                yield {"tag": tag, "ids": sum(suite.of(x).name in names for x in ids), **row}

    def overall(self, a: str, b: str) -> np.ndarray:
        leads = self._by_experiment(a, b)
        return self._widened(np.mean([*leads.values()], axis=0), [(a, b)], [*leads]).ravel()

    def _widened(
        self, draws: np.ndarray, pairs: list[tuple[str, str]], experiments: list[str]
    ) -> np.ndarray:
        """Stretches them until a 95% interval reaches further by the weight of one run.

        A few runs can hide that scores are skewed, or that some runs learn nothing.
        """
        runs = min(
            sum(self._counts[agent, name] for agent in side for name in experiments)
            for side in map(set, zip(*pairs, strict=True))
        )
        reach = max(1.96 * draws.std(), 1e-12)  # A chain may be stuck.
        return draws.mean() + (1 + 1 / runs / reach) * (draws - draws.mean())

    def _by_experiment(self, first: str, second: str) -> dict[str, np.ndarray]:
        """Returns draws [chains, draws] of the lead in each experiment where they share an id."""
        a, b, leads = self.agents.index(first), self.agents.index(second), np.zeros(self._shape)
        if self._parts.graded:
            leads[..., ~self._binary] = self._means[:, :, a] - self._means[:, :, b]
        if data := self._parts.solved_or_not:
            ran = data.present.any(axis=1)
            shared = data.member * (ran[a] & ran[b])[:, None]
            weights = shared / np.maximum(shared.sum(axis=0), 1)
            leads[..., self._binary] = (self._chances[:, :, a] - self._chances[:, :, b]) @ weights
        both = {suite.of(x).name for x in self._ids[first] & self._ids[second]}
        return {name: leads[..., n] for name, n in self._experiments.items() if name in both}


def _places(values: Iterable[Any]) -> dict[Any, int]:
    return {value: place for place, value in enumerate(sorted(set(values)))}


class _Data(NamedTuple):
    scores: Any  # [A, S, I], with 0 where missing.
    present: Any  # [A, S, I]
    member: Any  # [I, E], one-hot.
    contrasts: Any  # [E, A, A - 1]: orthonormal among the agents that ran E, and 0 elsewhere.


class _Parts(NamedTuple):
    graded: _Data | None
    solved_or_not: _Data | None
    # [A, S, S]: an agent's mean over seeds and its contrasts, which the data pin down very
    # differently. It is 0 for an agent with one seed, and None if all have one.
    seed_basis: Any


def prepare(scores: np.ndarray, experiment: np.ndarray, solved_or_not: np.ndarray) -> _Parts:
    """Takes scores [A, S, I], each id's experiment [I], and which [E] score only 0 or 1."""

    def part(ids: np.ndarray) -> _Data | None:
        return _data(scores[..., ids], experiment[ids]) if ids.any() else None

    binary, ran = solved_or_not[experiment], ~np.isnan(scores).all(axis=2)
    bases = np.zeros((*ran.shape, ran.shape[1]))
    for basis, seeds in zip(bases, ran, strict=True):
        if seeds.sum() > 1:
            basis[seeds, : seeds.sum()] = linalg.helmert(seeds.sum(), full=True).T
    return _Parts(part(~binary), part(binary), bases if bases.any() else None)


def _data(scores: np.ndarray, experiment: np.ndarray) -> _Data:
    present, member = ~np.isnan(scores), experiment[:, None] == np.unique(experiment)
    agents = len(present)
    contrasts = np.zeros((member.shape[1], agents, agents - 1))
    for basis, ran in zip(contrasts, (present.any(axis=1) @ member).T, strict=True):
        basis[ran, : ran.sum() - 1] = linalg.helmert(ran.sum()).T
    return _Data(np.nan_to_num(scores), present * 1.0, member * 1.0, contrasts)


def _normal(name: str, shape: tuple[int, ...], mean: Any = 0.0, scale: Any = 1.0) -> jax.Array:
    return numpyro.sample(name, dist.Normal(mean, scale).expand(shape).to_event(len(shape)))


def _model(parts: _Parts) -> None:
    """A seed that is lucky in one kind of experiment is so in the other, so they share `luck`."""
    luck = None
    if (basis := parts.seed_basis) is not None:
        luck = jnp.einsum("asc,ac->as", basis, _normal("luck", basis.shape[:2]))
    if parts.graded:
        handlers.scope(linear_model, "linear")(parts.graded, luck)
    if parts.solved_or_not:
        handlers.scope(_logistic_model, "logistic")(parts.solved_or_not, luck)


def _several_seeds(data: _Data) -> jax.Array:
    """Returns [A, 1]."""
    return (data.present.max(axis=2).sum(axis=1) > 1)[:, None]


def _seed_luck(data: _Data, shared: jax.Array, scale: float) -> jax.Array:
    """Returns [A, S, E]: what a seed adds to all its runs, and to all of one experiment's."""
    whole, part = numpyro.sample("luck_scale", dist.HalfNormal(scale).expand([2]).to_event(1))
    own = _normal("luck_by_experiment", (*shared.shape, data.member.shape[1]))
    return (whole * shared[..., None] + part * own) * _several_seeds(data)[..., None]


def _noise(name: str, shape: tuple[int, int]) -> jax.Array:
    """Returns a scale for each agent and experiment, alike within an experiment."""
    typical = _normal(f"{name}_typical", shape[1:], scale=1.5)
    return _LEAST_NOISE + 0.05 * jnp.exp(_normal(name, shape, typical))


def _means(data: _Data, averages: jax.Array, variances: jax.Array) -> jax.Array:
    """Samples the expected scores [A, E], given averages over seeds [A, I] and their variances.

    Pairing pins down the contrasts between agents far better than their level. NUTS sees each
    contrast about its rough posterior, and in units of that one's spread. This changes no result,
    but leaves no funnel where agents tie and the variances are tiny.
    """
    agents, experiments = len(data.scores), data.member.shape[1]
    prior = _normal("agent", (agents,), scale=0.3) @ data.contrasts
    interaction = _LEAST_INTERACTION + numpyro.sample("interaction", dist.HalfNormal(0.3))

    ran = data.present.max(axis=1)
    leads = (averages - averages.sum(axis=0) / ran.sum(axis=0)) * ran
    ids = jnp.maximum(ran @ data.member, 1)
    estimate = jnp.einsum("eac,ae->ec", data.contrasts, leads @ data.member / ids)
    error = jnp.einsum("eac,ae->ec", data.contrasts**2, (variances * ran) @ data.member / ids**2)
    error += ~data.contrasts.any(axis=1)  # The spare contrasts of agents that did not run.
    weight = interaction**2 / (interaction**2 + error)
    centre, unit = prior + weight * (estimate - prior), jnp.sqrt(weight * error)

    standard = _normal("contrast", prior.shape, (prior - centre) / unit, interaction / unit)
    level = _normal("experiment", (experiments,), 0.5, 0.5)
    return level + jnp.einsum("eac,ec->ae", data.contrasts, centre + unit * standard)


def linear_model(data: _Data, shared_luck: jax.Array | None) -> None:
    shape = len(data.scores), data.member.shape[1]
    count = data.present.sum(axis=1)
    divisor = jnp.maximum(count, 1)
    variance = _noise("id_noise", shape) ** 2 @ data.member.T
    average, luck_of_sample = data.scores.sum(axis=1) / divisor, jnp.zeros(())
    if shared_luck is not None:
        noise = _noise("seed_noise", shape)
        luck = noise[:, None] * _seed_luck(data, shared_luck, scale=0.3)
        ran = jnp.minimum(data.present @ data.member, 1)
        luck_of_sample = (luck * ran).sum(axis=1) / jnp.maximum(ran.sum(axis=1), 1)
        scores = (data.scores - (luck - luck_of_sample[:, None]) @ data.member.T) * data.present
        average, sigma = scores.sum(axis=1) / divisor, noise @ data.member.T
        squares = ((scores - average[:, None]) ** 2 * data.present).sum(axis=1)
        numpyro.factor("seeds", -((divisor - 1) * jnp.log(sigma) + squares / 2 / sigma**2).sum())
        variance += sigma**2 / divisor * _several_seeds(data)
    mean = _means(data, average, variance)
    numpyro.deterministic("mean", mean - luck_of_sample)

    # The agents' averages on an id share its Normal effect, which is integrated out.
    precision = (count > 0) / variance
    residual = average - mean @ data.member.T
    total = precision.sum(axis=0) + _ID_SCALE**-2
    shared = (precision * residual).sum(axis=0)
    squares = (precision * residual**2).sum(axis=0) - shared**2 / total
    spread = ((count > 0) * jnp.log(variance)).sum(axis=0) + jnp.log(total)
    numpyro.factor("ids", -(squares + spread).sum() / 2)


def _logistic_model(data: _Data, shared_luck: jax.Array | None) -> None:
    """The ids' scale has a tight prior, which many runs overrule.

    With only two coin flips for each id, a loose one would take ties for certainties, and make
    the intervals too narrow.
    """
    (agents, _, ids), experiments = data.scores.shape, data.member.shape[1]
    mean = _normal("experiment", (experiments,), scale=3.0)
    mean += _normal("agent", (agents, 1), scale=2.0)
    mean += _normal("interaction", (agents, experiments), scale=2.0)
    difficulty = numpyro.sample("id_scale", dist.HalfNormal(0.5)) * _normal("id", (ids,))
    logits = numpyro.deterministic("logit", mean @ data.member.T + difficulty)[:, None]
    if shared_luck is not None:
        logits += _seed_luck(data, shared_luck, scale=0.5) @ data.member.T
    likelihood = data.scores * logits - data.present * jax.nn.softplus(logits)
    numpyro.factor("solved", likelihood.sum())
