"""When a deep_sea run's official score is decided, by the rules of bsuite's scorer."""

from bsuite import sweep

from ._log import Row

# The share of bad episodes that counts as solved, and the first episode at which it counts.
_RULES = {"deep_sea": (0.9, 1), "deep_sea_stochastic": (0.8, 100)}
_FORGIVENESS = 100


def verdict(bsuite_id: str, logged: Row) -> str | None:
    """Returns "solved" or "too late" if this row of the log settles the score."""
    if (rule := _RULES.get(bsuite_id.partition("/")[0])) is None:
        return None
    (threshold, first), episode = rule, logged["episode"]
    # A run scores only if it beats dithering, which needs about 2^size episodes.
    if episode >= 2 ** sweep.SETTINGS[bsuite_id]["size"] + _FORGIVENESS:
        return "too late"
    solved = episode >= first and logged["total_bad_episodes"] / episode < threshold
    return "solved" if solved else None
