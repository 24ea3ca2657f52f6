"""What the commands that read logs share: their flags, and results in each format."""

import io
import json
import math
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

if TYPE_CHECKING:
    import pandas as pd

    from ..analysis.typesetting import Table

OPERANDS = "[NAME=]DIR..."
DOCUMENTS = ("latex", "markdown")


def define_skip_bad(values: flags.FlagValues) -> None:
    meaning = "Warn of damaged logs and count them as missing, in place of stopping."
    flags.DEFINE_boolean("skip_bad", False, meaning, flag_values=values)


def define_format(values: flags.FlagValues, *more: str) -> None:
    formats = ["table", "csv", "json", *more]
    flags.DEFINE_enum("format", "table", formats, "Of the output.", flag_values=values)


def define_normalise(values: flags.FlagValues) -> None:
    meaning = "The final returns that count as the scores 0 and 1, as ENVIRONMENT=LOW:HIGH"
    flags.DEFINE_multi_string("normalise", [], meaning, flag_values=values)


def ranges(values: flags.FlagValues) -> dict[str, tuple[float, float]]:
    """Reads `--normalise`. An environment's name may have `=` and `:` of its own."""
    found = {}
    for text in values.normalise:
        name, _, ends = (part.strip() for part in text.rpartition("="))
        if name in found:
            raise ValueError(f"--normalise names {name} twice.")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            name = ""
        if not name:
            raise ValueError(f"--normalise takes ENVIRONMENT=LOW:HIGH, not {text!r}.")
        found[name] = low, high
    return found


def print_document(text: str) -> None:
    """LaTeX and Markdown are read as UTF-8, which redirected output on Windows is not."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    print(text, end="")


def print_results(table: "Table") -> None:
    print(table.title)
    rows = [[*([*map(str, row)] for row in group), None] for group in table.groups]
    print_table(table.header, [row for group in rows for row in group])
    for note in table.notes:
        print_wrapped(note)


def print_csv(frame: "pd.DataFrame") -> None:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run such text as a formula."""
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    frame.map(inert).to_csv(sys.stdout, index=False, lineterminator="\n")


def print_json(parts: dict[str, Any]) -> None:
    """Writes each DataFrame as a list of rows, and NaN as null."""

    def plain(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            return plain(value.to_dict("records"))
        if isinstance(value, (list, tuple)):
            return [*map(plain, value)]
        if isinstance(value, dict):
            return {name: plain(x) for name, x in value.items()}
        return None if isinstance(value, float) and math.isnan(value) else value

    print(json.dumps(plain(parts), indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str] | None]) -> None:
    """Prints text as it is, never shortened. A row of None is a gap."""
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    table = Grid(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*map(Text, row or ()))
    Console(width=100_000).print(table)


def print_wrapped(text: str) -> None:
    width = shutil.get_terminal_size().columns
    breaks: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    print(textwrap.fill(text, width, subsequent_indent="    ", **breaks))
