import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bsuite_zoo.analysis import regression
from bsuite_zoo.analysis.models import nuts

strict = pytest.mark.filterwarnings("error:The intervals may be wrong")


@pytest.mark.wide
@strict
def test_the_lift_of_a_large_trial():
    rng = np.random.default_rng(0)
    treated = np.repeat([1, 0], [51_342, 48_658])
    outcome = rng.random(100_000) < np.where(treated, 0.084, 0.061)
    design = pd.DataFrame({"treated": treated, "coin": rng.integers(0, 2, 100_000)})
    fit = regression.logistic(design, outcome)

    p, q = outcome[treated == 1].mean(), outcome[treated == 0].mean()
    lift = fit.effect("treated")
    assert 0 < lift.low < p - q < lift.high
    error = np.sqrt(p * (1 - p) / 51_342 + q * (1 - q) / 48_658)
    assert lift.high - lift.low == pytest.approx(2 * 1.96 * error, rel=0.08)
    assert fit.effect("coin").low < 0 < fit.effect("coin").high
    half = fit.effect("treated", 0.5)
    # It spans both the central and the densest half, and the draws place the latter only roughly.
    assert 0.9 < (half.high - half.low) / (2 * 0.6745 * error) < 1.25
    assert fit.summary().loc["intercept", "mean"] == pytest.approx(special.logit(q), abs=0.04)
    assert fit.divergences == 0

    pd.testing.assert_frame_equal(regression.logistic(design, outcome).draws, fit.draws)
    assert not regression.logistic(design, outcome, seed=1).draws.equals(fit.draws)


@strict
def test_linear_regression_matches_the_textbook_whatever_the_units():
    rng = np.random.default_rng(1)
    x = np.column_stack([rng.normal(2020, 3, 200), rng.normal(0, 1e-5, 200)])
    y = 7 + x @ [300, 2e7] + rng.normal(0, 100, 200)
    full = np.column_stack([np.ones(200), x])
    best, (squares,), *_ = np.linalg.lstsq(full, y, rcond=0)
    errors = np.sqrt(squares / 197 * np.diag(np.linalg.inv(full.T @ full)))

    fit = regression.linear(x, y)
    summary = fit.summary()
    assert list(summary.index) == ["intercept", "x0", "x1", "sigma"]
    np.testing.assert_allclose((summary["mean"][:3] - best) / errors, 0, atol=0.1)
    np.testing.assert_allclose(summary.sd[:3], errors, rtol=0.08)
    assert summary.loc["sigma", "mean"] == pytest.approx(np.sqrt(squares / 197), rel=0.02)
    assert fit.effect("x0", between=(2020, 2022))["mean"] == pytest.approx(2 * best[1], rel=1e-3)

    # A prior as sharp as the data, and 2 errors away, meets them half way.
    prior = {"prior_mean": {"x1": best[2] + 2 * errors[2]}, "prior_scale": {"x1": errors[2]}}
    pulled = regression.linear(x, y, **prior).summary().loc["x1"]
    assert (pulled["mean"] - best[2]) / errors[2] == pytest.approx(1, abs=0.1)


def test_an_interval_is_the_shortest_and_not_the_central_one():
    draws = np.random.default_rng(0).exponential(size=(4, 5000))
    summary = nuts.summarise(draws, 0.9)
    assert [summary["low"], summary["high"]] == pytest.approx([0, stats.expon.ppf(0.9)], abs=0.06)


@pytest.mark.parametrize(
    ("change", "divergences", "message"),
    [
        (lambda x: x + np.arange(4)[:, None], 0, "R-hat reaches"),
        (lambda x: np.zeros_like(x), 0, "R-hat reaches nan"),
        (lambda x: x[:, :20], 0, "effective sample size falls"),
        (lambda x: x, 3, "3 of the draws diverged"),
    ],
)
def test_bad_sampling_gets_a_warning(change, divergences, message):
    draws = change(np.random.default_rng(0).normal(size=(4, 1000)))
    with pytest.warns(UserWarning, match=message):
        nuts.judge(pd.DataFrame([nuts.summarise(draws, 0.95)]), divergences)


@pytest.mark.parametrize(
    ("design", "outcome", "options", "message"),
    [
        ([1, 2], [0, 1, 1], {}, "2 rows"),
        ([], [], {}, "at least one row"),
        ([1, 2], [0, 2], {}, "0 or 1, not 2"),
        ({"dose": [1, None]}, [0, 1], {}, "'dose' has nan in row 1"),
        ({"arm": ["a", "b"]}, [0, 1], {}, "get_dummies"),
        (pd.Series([1, 2]), pd.Series([0, 1], index=[1, 0]), {}, "different orders"),
        ([1, 2], [0, 1], {"prior_scale": 0}, "above 0"),
        ([1, 2], [0, 1], {"prior_scale": [1, 2, 3]}, "one for each of"),
        ([1, 2], [0, 1], {"prior_mean": {"y": 1}}, "names 'y'"),
        ([1, 2], [0, 1], {"chains": 0}, "chains must be"),
    ],
)
def test_bad_input_is_named(design, outcome, options, message):
    with pytest.raises(ValueError, match=message):
        regression.logistic(design, outcome, **options)
