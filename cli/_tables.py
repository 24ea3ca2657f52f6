"""What the commands that read logs share: their flags, and DataFrames as CSV or JSON."""

import json
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

if TYPE_CHECKING:
    import pandas as pd

OPERANDS = "[NAME=]DIR..."


def define_skip_bad(values: flags.FlagValues) -> None:
    meaning = "Warn of damaged logs and count them as missing, in place of stopping."
    flags.DEFINE_boolean("skip_bad", False, meaning, flag_values=values)


def define_format(values: flags.FlagValues) -> None:
    flags.DEFINE_enum(
        "format", "table", ["table", "csv", "json"], "Of the output.", flag_values=values
    )


def print_csv(frame: "pd.DataFrame") -> None:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run such text as a formula."""
        risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if risky else cell

    frame.map(inert).to_csv(sys.stdout, index=False, lineterminator="\n")


def print_json(parts: dict[str, Any]) -> None:
    """Writes each DataFrame as a list of rows, with null for NaN."""

    def rows(frame: "pd.DataFrame") -> Any:
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    print(json.dumps(parts, indent=2, default=rows, allow_nan=False))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str] | None]) -> None:
    """Prints text as it is, never shortened. A row of None is a gap."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(name))
    for row in rows:
        table.add_row(*map(Text, row or ()))
    Console(width=100_000).print(table)


def print_wrapped(text: str) -> None:
    width = shutil.get_terminal_size().columns
    breaks: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    print(textwrap.fill(text, width, subsequent_indent="    ", **breaks))
