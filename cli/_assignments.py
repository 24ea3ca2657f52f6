"""Makes flags of a sweep's options, and reads texts such as those of `--set` and `--grid`."""

import ast
import re
from collections.abc import Collection, Sequence
from typing import Any

from absl import flags

from ..checks import kinds
from ..experiments.sweeps import options
from ..experiments.sweeps.options import OPTIONS

_FORMS = {options.SETTINGS: " Each is name=value.", options.GRID: " Each is name=value1,value2."}


def define(values: flags.FlagValues, names: Collection[str] = OPTIONS, **helps: str) -> None:
    for name, (kind, meaning, default, _, flag) in options.declared(names).items():
        if flag is None:
            continue
        flag = flag or name
        definition: Any = flags.DEFINE_string
        is_repeated = kind in (*_FORMS, options.CHANGES)  # absl goes on with the sentence.
        if kind is kinds.FLAG:
            definition = flags.DEFINE_boolean
        elif is_repeated:
            definition = flags.DEFINE_multi_string
        elif kind.convert in (float, kinds.WHOLE.convert):
            definition = _define_number
        definition(
            flag,
            default,
            (helps.get(flag, meaning) + _FORMS.get(kind, "")).removesuffix("." * is_repeated),
            flag_values=values,
        )


def given(values: flags.FlagValues, names: Collection[str] = OPTIONS) -> dict[str, Any]:
    """Returns the options that were typed, as the keywords of `sweep.run`."""
    found: dict[str, Any] = {}
    for name, option in options.declared(names).items():
        if option.flag is not None and values[flag := option.flag or name].present:
            read: Any = {options.SETTINGS: settings, options.GRID: grid}.get(option.kind)
            found[name] = read(values[flag].value, f"--{flag}") if read else values[flag].value
    return found


class _Number(flags.FloatParser):
    def convert(self, argument: Any) -> Any:
        return int(number) if (number := float(argument)).is_integer() else number


def _define_number(name: str, default: Any, meaning: str, flag_values: flags.FlagValues) -> None:
    flags.DEFINE(_Number(), name, default, meaning, flag_values, flags.ArgumentSerializer())


def settings(assignments: Sequence[str], flag: str = "--set") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for assignment in assignments:
        name, text = _split(assignment, f"{flag} takes name=value")
        value = _literal(text)
        if name in values and values[name] != value:
            raise ValueError(f"{name} is set twice, to {values[name]!r} and to {value!r}.")
        values[name] = value
    return values


def grid(assignments: Sequence[str], flag: str = "--grid") -> dict[str, list[Any]]:
    """Splits values at the commas outside brackets, so that (32,32),(64,64) is two."""
    axes = {}
    for assignment in assignments:
        name, text = _split(assignment, f"{flag} takes name=value1,value2")
        if name in axes:
            raise ValueError(f"{name} is in the grid twice. Give all its values in one {flag}.")
        parts = re.findall(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+", text)
        axes[name] = [_literal(part.strip()) for part in parts]
    return axes


def search(assignments: Sequence[str]) -> dict[str, Any]:
    """Leaves a range as text, and reads several values as a grid does."""
    names = [_split(x, "--search takes name=low:high or name=value1,value2") for x in assignments]
    axes = grid(assignments, "--search")
    return {name: axes[name] if axes[name][1:] else text for name, text in names}


def _split(assignment: str, usage: str) -> tuple[str, str]:
    name, equals, text = (part.strip() for part in assignment.partition("="))
    if not (name and equals):
        raise ValueError(f"{usage}, not {assignment!r}.")
    return name, text


def _literal(text: str) -> Any:
    """Reads 3, 1e-3, 64,64, true or None as Python values, and leaves anything else as text."""
    try:
        return ast.literal_eval(text.title() if text in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError):
        return text
