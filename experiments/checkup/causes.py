"""Names the bug that a pattern of failed probes points to."""

from collections.abc import Sequence

import numpy as np

from .trials import is_close
from .verdicts import FAILED, SIMPLEST, Verdict

CAUSES = {
    "error": "it raised an error. The probes above say where.",
    "sign": "it learns to take the worse action. Look for a flipped sign in the loss, the "
    "advantage or the reward, or a minimum in place of a maximum.",
    "last step": "it learns nothing from the last step of an episode. Store that transition, and "
    "keep its reward when you mask the next value.",
    "no learning": "its updates do not reach the policy or the values, or are not tied to the "
    "action taken. Check that gradients flow and are applied, that the right action is stored, and "
    "that no shapes broadcast in the loss.",
    "exploration": "it never tries the other action, or never stops acting at random. Check "
    "epsilon, the entropy bonus, and that each draw has a new key.",
    "observation": "it learns from another observation than the one that it acted on. Check that "
    "the old and the new one are not swapped, and that none is stored as integers.",
    "bounds": "its actions are not mapped to the spec's bounds, or it learns from them in other "
    "units than it chooses them in.",
    "reward": "its rewards or values are distorted. Look for a cast to integers, clipping, or an "
    "activation on the values.",
    "bootstrap": "later rewards do not reach earlier actions. Check that the target takes the next "
    "observation's value with the right discount, and that any target network is updated.",
    "termination": "the target bootstraps from a terminal step. Multiply the next value by the "
    "timestep's discount.",
    "best next": "the next state is not valued by its best action. Take the maximum over the next "
    "actions, or the value of the policy's own next action.",
    "boundary": "a return or a trace runs on across a reset. Cut it at each last step, after a "
    "time limit too.",
    "truncation": "the target does not bootstrap at a time limit. Go by the timestep's discount, "
    "not by last(), and take the value of the final observation.",
    "expectation": "it does not learn the mean of random outcomes. Use a squared error, and let "
    "bad outcomes count as much as good ones.",
    "discount": "the discount is wrong, missing or applied twice.",
    "scale": "its values are off by a factor or an offset. Look for a scaled or repeated reward.",
    "gradient": "a gradient reaches its values that should not. Stop it at the target, at the "
    "advantage, and at the critic in the actor's loss.",
    "divergence": "its values grow without bound. Check the discount and the sign of the critic's "
    "loss, and try a lower learning rate.",
}
# Each probe's own cause. A fault in an earlier one can make later ones fail too.
_OF_PROBES = {
    "observation": "observation",
    "faint": "observation",
    "bounds": "bounds",
    "termination": "termination",
    "delay": "bootstrap",
    "cost": "reward",
    "exploration": "exploration",
    "commitment": "exploration",
    "long_delay": "bootstrap",
    "best_next": "best next",
    "boundary": "boundary",
    "truncation": "truncation",
    "amount": "reward",
    "gamble": "expectation",
}
_OF_ONE_ACTION = "reward", "early_reward", "commitment"  # It is the same in every state.
_BASIC = *SIMPLEST, "faint", "exploration", "commitment", "cost"
# Where these fail, the values are wrong in consequence.
_BEFORE_VALUES = "observation", "bounds", "termination"


def of(verdicts: Sequence[Verdict]) -> list[str]:
    """Returns the names of up to two causes that fit, the likeliest first."""
    found = _Findings(verdicts)
    runs = [run for verdict in verdicts for run in verdict.runs]
    crashed = any(run.error and not run.has_diverged for run in runs)
    diverged = any(run.has_diverged for run in runs)
    ranked = _of_basics(found) or _of_the_rest(found)
    return [*dict.fromkeys(["error"] * crashed + ranked + ["divergence"] * diverged)][:2]


class _Findings:
    def __init__(self, verdicts: Sequence[Verdict]) -> None:
        self.runs = {verdict.name: verdict.runs for verdict in verdicts}
        self.not_passed = {verdict.name for verdict in verdicts if verdict.status == FAILED}
        self.failed = {x for x in self.not_passed if not any(run.error for run in self.runs[x])}

    def shares(self, *names: str, case: slice = slice(None)) -> np.ndarray:
        """Returns the shares of right choices in these probes' runs, or NaN without any."""
        runs = [run for name in names for run in self.runs.get(name, ())]
        return np.array([x for run in runs for x in run.shares[case]] or [np.nan])

    def values(self, name: str) -> np.ndarray:
        """Returns what a failed probe's runs showed in the median, and the truth: [2, states]."""
        runs = self.runs[name] if name in self.failed else ()
        pairs = [run.values for run in runs if run.values and not run.passed]
        return np.median(pairs, axis=0).T if pairs else np.empty((2, 0))


def _of_basics(found: _Findings) -> list[str]:
    """Returns nothing for an agent that can learn which of two actions pays."""
    if len(found.not_passed.intersection(_BASIC)) < 3:
        return []
    if any(run.has_diverged for name in ("reward", "observation") for run in found.runs[name]):
        # No value feeds on another in these, unless it comes from the next episode.
        return ["divergence" if "discount" in found.not_passed else "boundary"]
    if not found.failed:
        return []
    if found.shares(*_OF_ONE_ACTION).max() < 0.2:
        return ["sign"]
    never_strays = np.isin(found.shares(*_BASIC), (0, 1)).mean() > 0.75
    if never_strays and found.shares(*_OF_ONE_ACTION).min() == 0:
        return ["exploration", "no learning"]
    if {"reward", "commitment"} <= found.failed and found.shares("early_reward").min() > 0.8:
        return ["last step"]
    leans_right = all(0.52 < found.shares(name).mean() < 0.7 for name in (*SIMPLEST, "cost"))
    is_paid_for_entropy = "values" not in found.failed and (found.values("discount")[0] > 3).any()
    knows_better = all(run.knows_better for run in found.runs["observation"])
    if leans_right or is_paid_for_entropy or knows_better:
        return ["exploration"]
    return ["no learning", "exploration"] if found.failed.intersection(_OF_ONE_ACTION[:2]) else []


def _of_the_rest(found: _Findings) -> list[str]:
    failed = found.failed
    ranked = [cause for name, cause in _OF_PROBES.items() if name in failed]
    if "best_next" in failed and not failed & {"long_delay", "truncation", "termination"}:
        ranked.sort(key="bootstrap".__eq__)  # It does bootstrap, but from the wrong thing.
    # Both time limits go wrong, and nothing else, if it bootstraps from where it came from.
    if (
        ranked[:2] == ["boundary", "truncation"]
        and found.shares("boundary", case=slice(1)).min() > 0.8
    ):
        ranked = ["bootstrap", "truncation"]
    if "amount" in failed and not failed & {"delay", "long_delay", *_BEFORE_VALUES[:2]}:
        ranked.insert(0, "reward")  # The other probes' rewards are distorted too.
    if failed.intersection(_BEFORE_VALUES):
        return ranked
    return _of_last_values(found) + ranked + _of_earlier_values(found)


def _of_last_values(found: _Findings) -> list[str]:
    """Goes by a low, a middle and a high value, in which no later step plays a part."""
    shown, true = found.values("values")
    if not shown.size:
        return []
    slope, offset = np.polyfit(true, shown, 1)
    middle_is_true = is_close(shown[1], true[1])
    if slope < 0.05 or (slope < 0.3 and abs(offset) > 0.1 and not middle_is_true):
        return ["no learning"] if slope > -0.3 else ["sign"]
    if (
        abs(slope - 1) < 0.2
        and abs(np.sign(shown - true).sum()) == len(true)
        and not middle_is_true
    ):
        return ["gradient", "scale"] if offset > 0 else ["scale", "gradient"]
    is_straight = np.abs(slope * true + offset - shown).max() < 0.1
    is_clipped = middle_is_true and not is_close(slope * true[1], shown[1])
    return ["reward", "scale"] if is_clipped or not is_straight else ["scale", "reward"]


def _of_earlier_values(found: _Findings) -> list[str]:
    ranked = []
    if (chain := found.values("discount")).size:
        (last, *earlier), (true, *_) = chain
        if last > true and not is_close(last, true):
            ranked = ["gradient", "scale"]
        else:
            ranked = ["bootstrap" if earlier and is_close(earlier[0], 0) else "discount"]
    if (pair := found.values("surprise")).size:
        # The surprise of the step before pulls them together, if its gradient reaches them.
        ranked.append("gradient" if np.ptp(pair[0]) < np.ptp(pair[1]) else "bootstrap")
    return ranked


def in_words(causes: Sequence[str]) -> str | None:
    return " Or else ".join(CAUSES[cause] for cause in causes) or None
