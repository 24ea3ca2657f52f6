"""The manual describes the code as it is."""

import importlib
import re
from pathlib import Path

import pytest
from absl import flags

from bsuite_zoo.agents._registry import AGENTS
from bsuite_zoo.cli import _assignments, _compare, _report, _run, _score

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in read(p)], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", read(page), re.DOTALL):
        exec(example, {"__name__": "__main__"})
        assert capsys.readouterr().out


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", read(page)):
            assert (page.parent / target).exists(), (page, target)


def test_the_api_page_names_all_that_is_public():
    api = read("docs/api.md")
    for marker in ROOT.glob("*/py.typed"):
        for path in [marker.with_name("__init__.py"), *marker.parent.glob("[a-z]*.py")]:
            name = f"bsuite_zoo.{path.parent.name}.{path.stem}".removesuffix(".__init__")
            public = getattr(importlib.import_module(name), "__all__", [])
            assert public or path.stem == "__init__", name
            assert name in api or not public
            assert all(re.search(rf"[`.]{member}\b", api) for member in public), name


@pytest.mark.parametrize(
    ("command", "page"),
    [(_run, "command-line"), (_score, "scoring"), (_compare, "comparing"), (_report, "report")],
)
def test_every_flag_is_described(command, page):
    values = flags.FlagValues()
    command.define_flags(values)
    assert [name for name in values if f"`--{name}" not in read(f"docs/{page}.md")] == []


def stated_defaults(name):
    """A page may give only what differs from the agent that it says it has the defaults of."""
    page = read(f"docs/agents/{name}.md").partition("## Results")[0]
    inherited = re.search(r"other defaults are those of \[.*?\]\((\w+)\.md", page)
    rows = re.findall(r"^\| `(\w+)` \| ([\w.,-]+) \|", page, re.MULTILINE)
    own = {key: _assignments._literal(text) for key, text in rows}
    return (stated_defaults(inherited[1]) if inherited else {}) | own


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_page_gives_its_defaults(name):
    algorithm, stated = AGENTS[name].algorithm(2), stated_defaults(name)
    assert stated.keys() == algorithm.values().keys()
    assert algorithm.configure(**stated).values() == algorithm.values()
