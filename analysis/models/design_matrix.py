"""Checks a regression's data and priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def check(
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


def prior(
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
