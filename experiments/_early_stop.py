"""When a deep_sea run's official score is decided."""

from bsuite import sweep

from ..analysis import _experiments, _rules
from ._log import Row


def verdict(bsuite_id: str, logged: Row) -> str | None:
    """Returns "solved" or "too late" if this row of the log settles the score."""
    if bsuite_id not in sweep.SETTINGS:
        return None
    if not isinstance(rule := _experiments.of(bsuite_id).rule, _rules.BeatsDithering):
        return None
    if logged["episode"] >= rule.deadline(sweep.SETTINGS[bsuite_id]["size"]):
        return "too late"
    return "solved" if rule.solves(logged) else None
