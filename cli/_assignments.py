"""Reads the name=value texts of `--set` and `--grid`."""

import ast
import re
from collections.abc import Sequence
from typing import Any


def settings(assignments: Sequence[str], num_ensemble: int | None) -> dict[str, Any]:
    values = {} if num_ensemble is None else {"num_ensemble": num_ensemble}
    for assignment in assignments:
        name, text = _split(assignment, "--set takes name=value")
        value = _literal(text)
        if name in values and values[name] != value:
            raise ValueError(f"{name} is set twice, to {values[name]!r} and to {value!r}.")
        values[name] = value
    return values


def grid(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Splits values at the commas outside brackets, so that (32,32),(64,64) is two."""
    axes = {}
    for assignment in assignments:
        name, text = _split(assignment, "--grid takes name=value1,value2")
        if name in axes:
            raise ValueError(f"{name} is in the grid twice. Give all its values in one --grid.")
        parts = re.findall(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+", text)
        axes[name] = [_literal(part.strip()) for part in parts]
    return axes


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
