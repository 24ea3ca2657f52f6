"""Runs NumPyro's NUTS, and says when its draws should not be trusted."""

import dataclasses
import functools
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import diagnostics, infer

from ...checks import memory

_COPIES = 4  # Of the draws, while they are summarised.
MAX_R_HAT = 1.02
MIN_ESS = 200

Draws = dict[str, np.ndarray]  # Each is [chains, draws, ...].


@dataclasses.dataclass(frozen=True)
class Sampler:
    seed: int
    chains: int
    draws: int
    warmup: int

    def __post_init__(self) -> None:
        for name, least in {"seed": 0, "chains": 1, "draws": 4, "warmup": 1}.items():
            value = getattr(self, name)
            whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
            if not whole or not least <= value < 2**32:
                raise ValueError(
                    f"{name} must be a whole number from {least} to 2**32 - 1, not {value!r}."
                )

    def run(self, model: Callable[[Any], None], data: Any, **options: Any) -> tuple[Draws, int]:
        """Returns the draws of each site, and how many diverged. `options` go to NUTS."""
        sizes = self.chains, self.draws, self.warmup
        # An accelerator would wait for the host at each step of each trajectory.
        with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
            key = jax.random.key(self.seed)
            arguments = model, sizes, tuple(options.items()), key, data
            size = sum(8 * x.size for x in jax.tree.leaves(_run.eval_shape(*arguments)))
            memory.require(_COPIES * size, "The sample", "Ask for fewer draws or chains.")
            draws, diverged = _run(*arguments)
        return jax.tree.map(np.asarray, draws), int(np.asarray(diverged).sum())


# One program serves all chains, and all later data of the same shape.
@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(model: Any, sizes: tuple[int, int, int], options: Any, key: jax.Array, data: Any) -> Any:
    chains, draws, warmup = sizes

    def chain(key: jax.Array) -> Any:
        start = infer.init_to_uniform(radius=1)
        kernel = infer.NUTS(model, init_strategy=start, **dict(options))
        mcmc = infer.MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
        mcmc.run(key, data)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    return jax.lax.map(chain, jax.random.split(key, chains))


def check_prob(prob: float) -> None:
    if not isinstance(prob, numbers.Real) or not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")


def summarise(draws: np.ndarray, prob: float) -> dict[str, float]:
    """Describes one number's draws [chains, draws]. `low` and `high` bound its HPD interval."""
    check_prob(prob)
    low, high = diagnostics.hpdi(draws.ravel(), prob)
    with np.errstate(all="ignore"):  # A chain that is stuck has no variance, and so gets NaN.
        r_hat = diagnostics.split_gelman_rubin(draws)
        ess = diagnostics.effective_sample_size(draws)
    values = {"mean": draws.mean(), "sd": draws.std(), "low": low, "high": high}
    values |= {"p_positive": (draws > 0).mean(), "r_hat": r_hat, "ess": ess}
    return {name: float(value) for name, value in values.items()}


def judge(summary: pd.DataFrame, divergences: int) -> list[str]:
    """Warns if the sampling went badly, and returns the warning."""
    r_hat, ess = np.max(np.asarray(summary["r_hat"])), np.min(np.asarray(summary["ess"]))
    faults = {
        f"R-hat reaches {r_hat:.3f} (at most {MAX_R_HAT} is good)": not r_hat <= MAX_R_HAT,
        f"the effective sample size falls to {ess:.0f} (at least {MIN_ESS} is good)": (
            not ess >= MIN_ESS
        ),
        f"{divergences:,} of the draws diverged": divergences > 0,
    }
    if not any(faults.values()):
        return []
    message = (
        f"The intervals may be wrong: {', and '.join(text for text in faults if faults[text])}. "
        "Try more warmup and draws."
    )
    warnings.warn(message, stacklevel=3)
    return [message]
