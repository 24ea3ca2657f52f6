"""The values that each hyperparameter of a search may take."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...checks.kinds import NUMBER
from ...checks.names import explain_unknown
from ..sweeps import options
from ..sweeps.factory import Factory

_RANGE = re.compile(r"(log:)?([-+.\d][^:]*):([^:]+)")
_FORMS = "a range such as 0:0.2 or log:1e-5:1e-1, or several values"


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool

    def rounded(self, value: float) -> float:
        """Keeps three digits, or more in a narrow range, so that a winner is easy to write down."""
        if self.whole:
            return value
        narrowness = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 3 + max(0, round(math.log10(narrowness)))
        return min(max(float(f"{value:.{digits}g}"), self.low), self.high)


class Choices(NamedTuple):
    values: list[Any]


Space = dict[str, Range | Choices]


def of(search: Mapping[str, Any], agent: Factory, fixed: Mapping[str, Any]) -> Space:
    """Takes ranges as text, and choices as lists. Refuses any that the agent would."""
    if not (isinstance(search, Mapping) and search):
        raise ValueError("Name a hyperparameter to tune, as in --search learning_rate=log:1e-5:0.1")
    space: Space = {}
    for name, given in search.items():
        if name == "seed" or not agent.has(name):
            valid = [key for key in agent.settable([]) if key != "seed"]
            raise ValueError(f"For {agent.name}: {explain_unknown('hyperparameter', name, valid)}")
        if name in fixed:
            raise ValueError(f"{name} is both set to one value and searched.")
        space[name] = (_range if isinstance(given, str) else _choices)(name, given, agent)
    return space


def _range(name: str, text: str, agent: Factory) -> Range:
    match = _RANGE.fullmatch("".join(text.split()).lower())
    try:
        ends = [NUMBER.check(name, float(end)) for end in (match.groups()[1:] if match else [""])]
    except ValueError:
        raise ValueError(f"To search {name}, give {_FORMS}, not {text!r}.") from None
    assert match
    if ends[0] >= ends[1]:
        raise ValueError(f"The range of {name} must go from low to high, unlike {text!r}.")
    if match[1] and ends[0] <= 0:
        raise ValueError(f"A logarithmic range starts above 0, unlike {text!r} for {name}.")
    # Where neither a declaration nor a default tells, 1:8 means whole numbers and 1.0:8.0 any.
    written = [int(x) if x.lstrip("+-").isdigit() else float(x) for x in match.groups()[1:]]
    written = (
        ends if isinstance(getattr(agent.parameters.get(name), "default", None), float) else written
    )
    low, high = (agent.checked(name, end) for end in written)
    if type(low) not in (int, float):
        raise ValueError(f"{name} is no number, so it has no range. List its values.")
    return Range(low, high, bool(match[1]), isinstance(low, int) and isinstance(high, int))


def _choices(name: str, given: Any, agent: Factory) -> Choices:
    if isinstance(given, tuple) and len(given) == 2 and all(type(x) in (int, float) for x in given):
        raise ValueError(
            f"{given} could be a range of {name} or two values. Write '{given[0]}:{given[1]}', "
            f"or {list(given)}."
        )
    values: list[Any] = []
    for value in options.axis(given) if isinstance(given, Iterable) else ():
        if (value := agent.checked(name, value)) not in values:
            values.append(value)
    if len(values) < 2:
        raise ValueError(f"To search {name}, give {_FORMS}, not {given!r}.")
    return Choices(values)
