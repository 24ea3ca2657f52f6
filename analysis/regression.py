"""Bayesian linear and logistic regression on a design matrix, with Normal priors and NUTS."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions as dist
from scipy import special

from .models import nuts

__all__ = ["Fit", "linear", "logistic"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A posterior, as `linear` and `logistic` return it."""

    divergences: int
    _draws: dict[Hashable, np.ndarray]  # Each is [chains, draws].
    _design: pd.DataFrame
    _logistic: bool

    def __repr__(self) -> str:
        return f"{self.summary()}\n{self.divergences} divergences"

    @property
    def draws(self) -> pd.DataFrame:
        """A column for each parameter, with the chains one after another."""
        return pd.DataFrame({name: draws.ravel() for name, draws in self._draws.items()})

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Returns a row for each parameter, with its HPD interval of size `prob`."""
        rows = [nuts.summarise(draws, prob) for draws in self._draws.values()]
        return pd.DataFrame(rows, index=list(self._draws))

    def effect(
        self, column: Hashable, prob: float = 0.95, *, between: tuple[float, float] = (0, 1)
    ) -> pd.Series:
        """Summarises the change in the mean outcome, had every row this column changed.

        It goes from the first value of `between` to the second. After a logistic regression the
        change is one of probability.
        """
        names = list(self._design)
        if column not in names:
            raise ValueError(f"Unknown column {column!r}: choose from {names}.")
        before, after = between
        slope = self._draws[column]
        if not self._logistic:
            return pd.Series(nuts.summarise(slope * (after - before), prob), name=column)

        others = self._design.to_numpy() * [name != column for name in names]
        rows, counts = np.unique(others, axis=0, return_counts=True)
        coefficients = np.stack([self._draws[name].ravel() for name in names], axis=1)
        changes = np.empty(slope.size)
        for place, (draw, step) in enumerate(zip(coefficients, slope.flat, strict=True)):
            rest = rows @ draw
            change = special.expit(rest + step * after) - special.expit(rest + step * before)
            changes[place] = change @ counts / counts.sum()
        found = nuts.summarise(changes.reshape(slope.shape), prob)
        # Near a probability of 0 or 1 the draws pile up, and the HPD interval drops their tail.
        low, high = np.quantile(changes, [(1 - prob) / 2, (1 + prob) / 2])
        found |= {"low": min(found["low"], low), "high": max(found["high"], high)}
        return pd.Series(found, name=column)


def linear(
    design: Any,
    outcome: Any,
    *,
    intercept: bool = True,
    prior_mean: Any = 0.0,
    prior_scale: Any = None,
    seed: int = 0,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
) -> Fit:
    """Fits outcome [N] ~ Normal(design [N, P] @ coefficients, sigma)."""
    sampler = nuts.Sampler(seed, chains, draws, warmup)
    frame, y = _checked(design, outcome, intercept, reserved="sigma")
    x, size = frame.to_numpy(), float(np.sqrt(np.mean(y**2))) or 1.0
    mean, scale = _priors(frame, prior_mean, prior_scale, reach=2.5 * size)

    # Residuals of the rotated rows have the same sum of squares, so a step's cost is free of N.
    rotated: Any = np.linalg.qr(np.column_stack([x, y]), mode="r")
    x, y = rotated[:, :-1], rotated[:, -1]
    residuals = y - x @ np.linalg.lstsq(x, y)[0]
    spare = len(frame) - frame.shape[1]
    sigma = float(np.sqrt(residuals @ residuals / spare)) if spare > 0 else size
    if sigma < 1e-12 * size:
        raise ValueError("The design gives the outcome exactly, which leaves no noise to estimate.")
    prior = _whiten(mean, scale, x / sigma, y / sigma)
    data = {"prior": prior, "x": x, "y": y, "rows": len(frame), "sigma": sigma, "size": size}
    return _fit(sampler, _linear_model, data, frame)


def logistic(
    design: Any,
    outcome: Any,
    *,
    intercept: bool = True,
    prior_mean: Any = 0.0,
    prior_scale: Any = None,
    seed: int = 0,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
) -> Fit:
    """Fits outcome [N] ~ Bernoulli(sigmoid(design [N, P] @ coefficients))."""
    sampler = nuts.Sampler(seed, chains, draws, warmup)
    frame, y = _checked(design, outcome, intercept)
    if (other := np.flatnonzero((y != 0) & (y != 1))).size:
        raise ValueError(f"The outcome must be 0 or 1, not {y[other[0]]:g} as in row {other[0]}.")
    mean, scale = _priors(frame, prior_mean, prior_scale, reach=2.5)

    # Equal rows make one binomial observation.
    x, which, trials = np.unique(frame.to_numpy(), axis=0, return_inverse=True, return_counts=True)
    rate = (y.sum() + 1) / (len(y) + 2)
    weights = np.sqrt(trials * rate * (1 - rate))
    prior = _whiten(mean, scale, x * weights[:, None], special.logit(rate) * weights)
    data = {"prior": prior, "x": x, "trials": trials, "successes": np.bincount(which.ravel(), y)}
    return _fit(sampler, _logistic_model, data, frame)


class _Prior(NamedTuple):
    """The prior, and coordinates in which the posterior is near a standard Normal.

    These change no result. They keep NUTS quick whatever the units of the columns.
    """

    mean: np.ndarray
    scale: np.ndarray
    centre: np.ndarray
    axes: np.ndarray

    def sample(self) -> jax.Array:
        flat = dist.ImproperUniform(dist.constraints.real, (), self.mean.shape)
        coefficients = self.centre + self.axes @ numpyro.sample("white", flat)
        numpyro.factor("prior", dist.Normal(self.mean, self.scale).log_prob(coefficients).sum())
        return numpyro.deterministic("coefficients", coefficients)


def _whiten(mean: np.ndarray, scale: np.ndarray, x: np.ndarray, y: np.ndarray) -> _Prior:
    """Takes the coordinates from the posterior of a regression of y on x with noise of scale 1."""
    q, r = np.linalg.qr(np.vstack([x, np.diag(1 / scale)]))
    axes = np.linalg.inv(r)
    return _Prior(mean, scale, axes @ q.T @ np.concatenate([y, mean / scale]), axes)


def _linear_model(data: dict[str, Any]) -> None:
    residuals = data["y"] - data["x"] @ data["prior"].sample()
    ratio = numpyro.sample("ratio", dist.HalfNormal(2.5 * data["size"] / data["sigma"]))
    sigma = numpyro.deterministic("sigma", ratio * data["sigma"])
    numpyro.factor("outcome", -data["rows"] * jnp.log(sigma) - residuals @ residuals / 2 / sigma**2)


def _logistic_model(data: dict[str, Any]) -> None:
    logits = data["x"] @ data["prior"].sample()
    likelihood = data["successes"] * logits - data["trials"] * jax.nn.softplus(logits)
    numpyro.factor("outcome", likelihood.sum())


def _fit(
    sampler: nuts.Sampler, model: Callable[[Any], None], data: Any, frame: pd.DataFrame
) -> Fit:
    sites, divergences = sampler.run(model, data, dense_mass=True, target_accept_prob=0.9)
    draws = dict(zip(frame, np.moveaxis(sites["coefficients"], -1, 0), strict=True))
    if "sigma" in sites:
        draws["sigma"] = sites["sigma"]
    fit = Fit(divergences, draws, frame, _logistic=model is _logistic_model)
    nuts.judge(fit.summary(), divergences)
    return fit


def _checked(
    design: Any, outcome: Any, intercept: bool, reserved: str | None = None
) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns the design with named columns, and the outcome, as finite floats."""
    try:
        named = isinstance(design, (pd.DataFrame, pd.Series, Mapping))
        frame = pd.DataFrame(design) if named else pd.DataFrame(np.asarray(design)).add_prefix("x")
    except ValueError as error:
        raise ValueError(f"The design must be a table of rows and columns: {error}") from error
    if np.ndim(outcome) != 1 or len(outcome) != len(frame) or not len(frame):
        raise ValueError(
            f"The design has {len(frame):,} rows and the outcome has shape {np.shape(outcome)}. "
            "Each needs at least one row, and the outcome one number a row."
        )
    if isinstance(design, (pd.DataFrame, pd.Series)) and isinstance(outcome, pd.Series):
        shuffled = not frame.index.equals(outcome.index) and set(frame.index) == set(outcome.index)
        if shuffled:
            raise ValueError("The design and the outcome have their rows in different orders.")
    if frame.columns.has_duplicates:
        raise ValueError(
            f"The design repeats the column {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    columns = {name: _finite(frame[name], f"The column {name!r}") for name in frame}
    if intercept and not any(x[0] and not np.ptp(x) for x in columns.values()):
        if "intercept" in columns:
            raise ValueError("The column 'intercept' is not constant. Rename it.")
        columns = {"intercept": np.ones(len(frame)), **columns}
    if reserved and reserved in columns:
        raise ValueError(f"{reserved!r} is the name of a parameter. Rename that column.")
    if not columns:
        raise ValueError("The design has no columns.")
    return pd.DataFrame(columns), _finite(outcome, "The outcome")


def _finite(values: Any, what: str) -> np.ndarray:
    try:
        floats = np.array(values, float)
    except (TypeError, ValueError) as error:
        hint = "pandas.get_dummies turns categories into numbers"
        raise ValueError(f"{what} must hold numbers ({hint}): {error}.") from error
    if (bad := np.flatnonzero(~np.isfinite(floats))).size:
        raise ValueError(f"{what} has {floats[bad[0]]} in row {bad[0]}. Drop or fill such rows.")
    return floats


def _priors(
    frame: pd.DataFrame, mean: Any, scale: Any, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each coefficient's prior mean and scale.

    By default, one standard deviation of a column may move the prediction by about `reach`.
    """
    x = frame.to_numpy()
    constant = np.ptp(x, axis=0) == 0
    spread = np.where(constant, np.abs(x[0]), x.std(axis=0))
    spread[spread == 0] = 1
    default = reach / spread
    # An intercept must be free to make up for columns that lie far from 0.
    default[constant] *= np.hypot(1, np.linalg.norm((x.mean(axis=0) / spread)[~constant]))
    means = _per_column("prior_mean", mean, frame, np.zeros_like(default))
    scales = _per_column("prior_scale", {} if scale is None else scale, frame, default)
    if (scales <= 0).any():
        raise ValueError(f"prior_scale must be above 0, not {scale!r}.")
    return means, scales


def _per_column(what: str, given: Any, frame: pd.DataFrame, default: np.ndarray) -> np.ndarray:
    names = list(frame)
    if isinstance(given, (Mapping, pd.Series)):
        given = dict(given)
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"{what} names {unknown[0]!r}, which is not among {names}.")
        given = [given.get(name, value) for name, value in zip(names, default, strict=True)]
    if np.shape(given) not in ((), default.shape):
        raise ValueError(f"{what} must be one number, or one for each of {names}, not {given!r}.")
    return _finite(np.broadcast_to(given, default.shape), what)
