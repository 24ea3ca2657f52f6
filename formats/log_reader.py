"""Reads a log or a table beside it, as it was written or as a spreadsheet saved it."""

import csv
import io
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from . import paths
from .log_rows import PROBE_COLUMNS
from .versions import Format

Log = Mapping[str, np.ndarray]  # Columns, in order of episode.

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 100
_COUNTS = ("steps", "episode", "episode_len", "total_bad_episodes", "total_perfect")
_NEVER_FALL = ("steps", "total_regret", "total_bad_episodes", "total_perfect", "best_episode")
_RETURNS = ("total_return", "episode_return", "raw_return", "denoised_return", "total_upright")
_KNOWN = {*_COUNTS, *_NEVER_FALL, *_RETURNS, "total_chance_regret", *PROBE_COLUMNS}
# A decimal mark, and the marks that may group thousands beside it.
_NOTATIONS = {".": ", \xa0\u202f'\u2019", ",": ". \xa0\u202f'\u2019"}


class Table(NamedTuple):
    """A CSV file that a run writes beside its log. Its version is in the run's record."""

    format: Format

    @property
    def record_key(self) -> str:
        return f"{self.format.name}_version"

    def beside(self, log_path: Path) -> Path:
        return paths.below(log_path, self.format.name, ".csv")

    def read(self, log_path: Path, version: object, max_bytes: int) -> pd.DataFrame:
        """Its errors name the file."""
        path = self.beside(log_path)
        self.format.check_version(version, path)
        if not path.is_file():
            raise ValueError(f"{path} is missing, though the run's record names it.")
        if path.stat().st_size > max_bytes:
            raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        try:
            columns, _ = parse(path.read_bytes(), ("steps", "episode"), others=True)
        except (ValueError, OSError) as error:
            raise ValueError(f"{path} is damaged: it {error}") from error
        return pd.DataFrame(columns).astype({"steps": int, "episode": int})


DIAGNOSTICS = Table(Format(paths.DIAGNOSTICS_FOLDER, 1))
EVALUATIONS = Table(Format(paths.EVALUATIONS_FOLDER, 1))


def parse(
    data: bytes, needed: Collection[str], others: bool = False, bsuite: bool = True
) -> tuple[Log, list[str]]:
    """Returns bsuite's columns in order of episode, and doubts that do not stop the scoring.

    With `others` it adds the further columns, such as an agent's own, in which a cell that is no
    number is NaN. Only in `bsuite` must a total such as regret never fall. Errors and doubts are
    worded to follow the file's name.
    """
    text = data.decode(json.detect_encoding(data), "replace")
    names, lines, cells = _table(text, needed, others)
    values = _numbers(cells, names, lines)
    episodes = values[:, names.index("episode")]
    if episodes.min() < 1:
        raise ValueError(f"has episode {episodes.min():g}, but bsuite counts episodes from 1.")

    ordered = values
    if len(set(episodes)) < len(episodes):
        ordered = values[np.unique(np.nan_to_num(values), axis=0, return_index=True)[1]]
    ordered = ordered[np.argsort(ordered[:, names.index("episode")])]
    log = dict(zip(names, ordered.T, strict=True))
    if (repeated := log["episode"][1:][np.diff(log["episode"]) == 0]).size:
        raise ValueError(f"has different rows for episode {repeated[0]:.0f}. Keep one run a file.")

    doubts = ["repeats rows, which count once."] if len(ordered) < len(values) else []
    totals = _NEVER_FALL if bsuite else ("steps",)
    falling = [name for name in totals if name in log and _falls(log[name])]
    if not text.rstrip(" \t").endswith(("\n", "\r")):
        last = names[-1]
        if last in (*_NEVER_FALL, "raw_return") and _falls(np.abs(log[last][-2:])):
            raise ValueError(f"is cut off in line {lines[-1]}, in the number for {last}.")
        doubts.append("has no line break at its end, so its last number may be cut off.")
    doubts += [f"has a {name} that falls, which bsuite's never does." for name in falling]
    return log, doubts


def _falls(total: np.ndarray) -> bool:
    return bool((np.diff(total) < -1e-6 * (1 + np.abs(total[1:]))).any())


def _table(
    text: str, needed: Collection[str], others: bool
) -> tuple[list[str], list[int], list[list[str]]]:
    """Returns the names of the wanted columns, and each row's line number and cells in these."""
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _header(lines)
    if missing := [name for name in needed if name not in header]:
        raise ValueError(f"lacks the column {missing[0]}. It has {', '.join(header)[:200]}.")
    places = [place for place, name in enumerate(header) if name in _KNOWN]
    least = places[-1] + 1
    if others:
        places = [i for i, name in enumerate(header) if i in places or header.count(name) == 1]
    names = [header[place] for place in places]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"has two columns named {twice[0]}.")

    numbers, cells = [], []
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            line = start + reader.line_num
            if not "".join(row).strip():
                continue
            if len(row) < least or "".join(row[len(header) :]).strip():
                cause = "is cut off" if len(row) < len(header) else "has too many cells"
                raise ValueError(f"{cause} in line {line}: {len(row)} for {len(header)} columns.")
            numbers.append(line)
            cells.append([row[place] if place < len(row) else "" for place in places])
    except csv.Error as error:
        raise ValueError(f"is no valid CSV in line {start + reader.line_num}: {error}.") from None
    if not cells:
        raise ValueError("has a header and no rows.")
    return names, numbers, cells


def _header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Finds the line that names most of bsuite's columns: its number, delimiter and names.

    A title may name some too, but is less likely to spell them as bsuite does.
    """
    most, best = (0, 0), None
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], start=1):
        if re.search("[A-Za-z]{4}", line) and len(line) < csv.field_size_limit():
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                names = [*map(_column_name, cells)]
                known = len(_KNOWN.intersection(names)), len(_KNOWN.intersection(cells))
                if known > most:
                    most, best = known, (number, delimiter, names)
        elif most[0] > 2 and re.search(r"\d", line):
            break  # The rows have begun.
    if best:
        return best
    if not "".join(lines).strip():
        raise ValueError("is empty.")
    raise ValueError("has no header with bsuite's columns, such as steps and episode.")


def _column_name(cell: str) -> str:
    name = re.sub(r"[\W_]+", "_", cell.lower()).strip("_")
    return name if name in _KNOWN else cell.strip()


def _numbers(cells: list[list[str]], names: list[str], lines: list[int]) -> np.ndarray:
    """Returns [rows, columns], in the one notation that makes sense of the whole file."""
    counts, known = np.isin(names, _COUNTS), np.isin(names, list(_KNOWN))

    def faults(values: np.ndarray) -> np.ndarray:
        return (known & ~np.isfinite(values)) | (counts & (values != np.round(values)))

    try:
        if not faults(plain := np.array(cells, float)).any():
            return plain
    except ValueError:
        pass
    readings = [_read(cells, decimal) for decimal in _NOTATIONS]
    best, other = sorted(readings, key=lambda x: (faults(x).sum(), np.isnan(x).sum()))
    if faults(best).any():
        row, column = np.argwhere(faults(best))[0]
        expected = "a whole number" if counts[column] else "a finite number"
        cause = f"where {expected} belongs"
    elif not faults(other).any() and (known & (best != other)).any():
        row, column = np.argwhere(known & (best != other))[0]
        cause = "which may be a decimal or thousands. Save it with plain numbers, such as 1234.5"
    else:
        return best
    cell = cells[row][column].strip()
    found = repr(cell[:40]) if cell else "nothing"
    raise ValueError(f"has {found} in line {lines[row]}, column {names[column]}, {cause}.")


def _read(cells: list[list[str]], decimal: str) -> np.ndarray:
    """Gives NaN for each cell that is no number in this notation."""
    marks = _NOTATIONS[decimal]
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+|\d+|(?=[{decimal}]\d))"
    number = re.compile(rf"[+\-\u2212]?{whole}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?", re.ASCII)
    plain = str.maketrans(f"{decimal}\u2212", ".-", marks)
    stripped = ([cell.strip() for cell in row] for row in cells)
    return np.array(
        [[c.translate(plain) if number.fullmatch(c) else "nan" for c in row] for row in stripped],
        float,
    )
