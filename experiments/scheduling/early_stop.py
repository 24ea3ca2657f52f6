"""When a deep_sea run's official score is decided."""

from bsuite import sweep

from ...analysis.scoring import rules, suite
from ...formats.log_rows import Row


def verdict(bsuite_id: str, logged: Row) -> str | None:
    """Returns "solved" or "too late" if this row of the log settles the score."""
    if bsuite_id not in sweep.SETTINGS:
        return None
    if not isinstance(rule := suite.of(bsuite_id).rule, rules.BeatsDithering):
        return None
    if logged["episode"] >= rule.deadline(sweep.SETTINGS[bsuite_id]["size"]):
        return "too late"
    return "solved" if rule.solves(logged) else None
