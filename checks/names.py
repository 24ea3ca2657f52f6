"""Points from a mistyped name to the one that was probably meant."""

import difflib
from collections.abc import Collection


def nearest(name: str, valid: Collection[str]) -> str:
    return difflib.get_close_matches(name.lower(), valid, n=1, cutoff=0)[0]


def explain_unknown(what: str, name: str, valid: Collection[str]) -> str:
    if not valid:
        return f"Unknown {what} {name!r}: there are none."
    choices = ", ".join(valid)
    return (
        f"Unknown {what} {name!r}. The nearest is {nearest(name, valid)!r}; choose from {choices}."
    )
