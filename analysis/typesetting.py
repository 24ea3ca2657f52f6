"""A table of plain text, and how LaTeX and Markdown write it. In both, labels stay text."""

import math
import operator
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

_ROWS, _COLUMNS = 34, 6
_PREFACE = r"% Needs \usepackage{booktabs}. With graphicx, a wide table shrinks to fit."
_SYMBOLS = {
    "αβγδεϵζηθικλμνξπρστυφϕχψω": "alpha beta gamma delta varepsilon epsilon zeta eta theta iota "
    "kappa lambda mu nu xi pi rho sigma tau upsilon varphi phi chi psi omega",
    "ΓΔΘΛΞΠΣΦΨΩ": "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega",
    "≤≥≠≈∞∇": "leq geq neq approx infty nabla",
}
_LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "_%&#${}"},
    # After \\ or a rule, these would be read as its options.
    **{char: f"{{{char}}}" for char in "[*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # LaTeX's default font has other signs in the places of these.
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{MINUS SIGN}": "$-$",
    # pdfLaTeX has these only as mathematics.
    **{
        char: f"$\\{name}$"
        for chars, names in _SYMBOLS.items()
        for char, name in zip(chars, names.split(), strict=True)
    },
}
_LIGATURE = re.compile(r"([-',])(?=\1)")  # Two of these would become a dash or a quotation mark.
_BEYOND_LATIN = re.compile("[^\0-\u017f\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u2190-\u2193]")

# An underscore inside a word is no emphasis, so deep_sea stays as it is.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$^]|(?<![^\W_])_|_(?![^\W_])")
_STARTS_A_BLOCK = re.compile(r"^([0-9]+(?=[.)])|(?=[-+#]))")


class Cell(NamedTuple):
    """A result, which is ours to word and so needs no escaping as a label does."""

    value: str
    interval: str = ""
    bold: bool = False

    @classmethod
    def of(cls, text: str, bold: bool = False) -> Self:
        """Takes a result as `wording` gives it, with any interval in brackets at its end."""
        value, bracket, rest = text.partition("[")
        return cls(value.strip(), bracket + rest, bold)

    def __str__(self) -> str:
        return f"{self.value} {self.interval}".strip()


Row = Sequence[str | Cell]


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    groups: Sequence[Sequence[Row]]  # A rule or a gap stands between two groups of rows.
    notes: Sequence[str] = ()
    on_bold: str = ""  # A note for the formats that have bold.

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group]

    @property
    def caption(self) -> str:
        return " ".join(filter(None, [f"{self.title}.", *self.notes, self.on_bold]))

    @property
    def holds_results(self) -> list[bool]:
        """Says of each column whether it has results, and not labels."""
        return [isinstance(cell, Cell) for cell in self.rows[0]]


def latex(tables: Sequence[Table], remarks: Sequence[str] = ()) -> str:
    """Gives each table as a float that needs only booktabs. The remarks become comments."""
    floats = "\n\n".join(_float(part) for table in tables for part in _paged(table))
    if foreign := sorted(set(_BEYOND_LATIN.findall(floats))):
        warnings.warn(
            f"pdfLaTeX cannot set {' '.join(foreign)} by itself. Use XeLaTeX or LuaLaTeX with a "
            "font that can, or give the agent another label, as in name=DIR.",
            stacklevel=3,
        )
    comments = [f"% {line}" for remark in remarks for line in remark.splitlines()]
    return "\n".join([_PREFACE, floats, *comments, ""])


def _paged(table: Table) -> Iterator[Table]:
    """A float cannot break across pages, and many columns would shrink beyond reading."""
    labels = table.holds_results.count(False)
    results = np.arange(labels, len(table.header))
    for across, columns in enumerate(np.array_split(results, math.ceil(len(results) / _COLUMNS))):
        pick = operator.itemgetter(*range(labels), *columns)
        for down, groups in enumerate(_pages(table.groups)):
            title = f"{table.title}, continued" if across or down else table.title
            rows = [list(map(pick, group)) for group in groups]
            yield table._replace(title=title, header=pick(table.header), groups=rows)


def _pages(groups: Iterable[Sequence[Row]]) -> list[list[Sequence[Row]]]:
    pages: list[list[Sequence[Row]]] = [[]]
    for group in groups:
        for start in range(0, len(group), _ROWS):
            first, *rest = group[start : start + _ROWS]
            if sum(map(len, pages[-1])) + len(rest) >= _ROWS:
                pages.append([])
            pages[-1].append([[first[0] or group[0][0], *first[1:]], *rest])
    return pages


def _float(table: Table) -> str:
    columns = "".join("c" if results else "l" for results in table.holds_results)
    body = "\n\\midrule\n".join("\n".join(map(_latex_row, group)) for group in table.groups)
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{_latex_text(table.caption)}}}",
        r"\smallskip\small",
        r"\providecommand{\resizebox}[3]{#3}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        _latex_row(table.header),
        r"\midrule",
        body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _latex_row(cells: Iterable[str | Cell]) -> str:
    row = " & ".join(_latex_result(x) if isinstance(x, Cell) else _latex_text(x) for x in cells)
    return f"{row} \\\\".lstrip()


def _latex_result(cell: Cell) -> str:
    value, interval = (re.sub(r"[-<>](?=[ 0-9])", r"$\g<0>$", text) for text in cell[:2])
    value = "--" if value == "-" else value
    if cell.bold:
        value = rf"\textbf{{\boldmath {value}}}" if "$" in value else rf"\textbf{{{value}}}"
    return rf"{value} {{\scriptsize {interval}}}" if interval else value


def _latex_text(text: str) -> str:
    composed = unicodedata.normalize("NFC", text)  # macOS names a folder é with two characters.
    return _LIGATURE.sub(r"\1{}", composed.translate(str.maketrans(_LATEX_ESCAPES)))


def markdown(tables: Sequence[Table], remarks: Sequence[str] = ()) -> str:
    """Gives each table below its caption, in GitHub's dialect. The remarks follow as paragraphs."""
    blocks = [block for table in tables for block in (_paragraph(table.caption), _grid(table))]
    return "\n\n".join([*blocks, *map(_paragraph, remarks)]) + "\n"


def _grid(table: Table) -> str:
    rule = "|".join("--:" if results else ":--" for results in table.holds_results)
    return "\n".join([_markdown_row(table.header), f"|{rule}|", *map(_markdown_row, table.rows)])


def _markdown_row(cells: Iterable[str | Cell]) -> str:
    return f"| {' | '.join(map(_markdown_cell, cells))} |"


def _markdown_cell(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return _markdown_text(cell)
    value = _markdown_text(cell.value)
    return str(cell._replace(value=f"**{value}**" if cell.bold else value))


def _paragraph(text: str) -> str:
    return _STARTS_A_BLOCK.sub(r"\1\\", _markdown_text(text).strip())


def _markdown_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)
