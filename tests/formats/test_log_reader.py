import re

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from bsuite_zoo.formats import log_reader

NEEDED = ("episode", "total_regret")
PLAIN = "steps,episode,total_return,total_regret\n9,1,-0.001,2.0\n10800,1200,-1234.5,1500.25\n"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(f"{change(n, line)}\n" for n, line in enumerate(PLAIN.splitlines()))


def parse(text):
    return log_reader.parse(text if isinstance(text, bytes) else text.encode(), NEEDED)


VARIANTS = {
    **{code: PLAIN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")},
    "cp1252": f"Résultats\n{PLAIN}".encode("cp1252"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "all at once": f"sep=;\n{GERMAN.upper()};;;\n".replace("\n", "\r\n").encode("utf-16"),
    "quoted decimal commas": re.sub("[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "thousands": PLAIN.replace("1200", '"1,200"').replace("1500.25", '"1,500.25"'),
    "German thousands": GERMAN.replace("1200", "1.200").replace("1500,", "1.500,"),
    "exponents": GERMAN.replace("-0,001", "-1,0E-03"),
    "header": PLAIN.replace("total_regret", " Total Regret ").replace("episode", "EPISODE"),
    "spaces": PLAIN.replace(",", " , "),
    "empty rows": PLAIN.replace("\n", "\n\n,,,\n"),
    "title": f'Episode\n"My run, by episode",,\n\n{PLAIN}',
    "a title with two columns' names": f"Steps, episode, and regret of my run\n{PLAIN}",
    "a title with all of them": f"Total regret, total return, steps, episode\nBy me\n{PLAIN}",
    "index": each_line(lambda n, line: f"{n or ''},{line}"),
    "notes": each_line(lambda n, line: line + [",note", ',"a;b,\nc"', ""][n]),
    "reordered": each_line(lambda n, line: ",".join(line.split(",")[::-1])),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_numbers(name):
    log, doubts = parse(VARIANTS[name])
    assert {key: column.tolist() for key, column in log.items()} == {
        "steps": [9, 10800],
        "episode": [1, 1200],
        "total_return": [-0.001, -1234.5],
        "total_regret": [2, 1500.25],
    }
    assert doubts == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("\ufeff \n", "is empty"),
        (b"PK\x03\x04\x00\xff" * 50, "has no header"),
        ("x" * 200_000, "has no header"),
        (PLAIN.splitlines()[0], "no rows"),
        (PLAIN[:-12], "is cut off in line 3"),
        (PLAIN[:-7], "is cut off in line 3, in the number for total_regret"),
        (PLAIN.replace("total_regret", "regret"), "lacks the column total_regret"),
        (PLAIN.replace("steps", "episode"), "two columns named episode"),
        (PLAIN.replace("2.0", "n/a"), "'n/a' in line 2, column total_regret"),
        (GERMAN.replace("1500,25", "oops"), "'oops' in line 3, column total_regret"),
        (PLAIN.replace("2.0", "nan"), "'nan' in line 2"),
        (PLAIN.replace("2.0", "1e999"), "where a finite number belongs"),
        (PLAIN.replace("2.0", ""), "nothing in line 2"),
        (PLAIN.replace("9,1,", "9,1.5,"), "where a whole number belongs"),
        (PLAIN.replace("9,1,", "9,0,"), "counts episodes from 1"),
        (PLAIN.replace(".", ","), "too many cells in line 2"),
        (PLAIN + "10800,1200,0,1600\n", "different rows for episode 1200"),
        (PLAIN + PLAIN, "'steps' in line 4"),
        ("episode;total_regret\n900;1,500\n", "may be a decimal or thousands"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        parse(text)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (PLAIN[:-1], "no line break"),
        (PLAIN + PLAIN.splitlines()[1] + "\n", "repeats rows"),
        (PLAIN.replace("1500.25", "1.5"), "total_regret that falls"),
    ],
)
def test_a_doubt_is_voiced(text, doubt):
    log, (found,) = parse(text)
    assert doubt in found
    assert log["episode"].tolist() == [1, 1200]


def test_no_cut_within_a_line_passes_in_silence():
    for length in range(len(PLAIN)):
        if not PLAIN[:length].endswith("\n"):
            try:
                assert parse(PLAIN[:length])[1]
            except ValueError:
                continue


@hypothesis.given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=9))
def test_decimal_commas_lose_no_digit(values):
    rows = "".join(f"{n};0.25;{value!r}\n" for n, value in enumerate(values, start=1))
    log, _ = parse(f"episode;total_regret;total_return\n{rows}".replace(".", ","))
    np.testing.assert_array_equal(log["total_return"], values)
