"""The manual describes the code as it is."""

import ast
import functools
import importlib
import re
from pathlib import Path

import pytest
from absl import flags

from bsuite_zoo.agents import find
from bsuite_zoo.agents.runtime import forking
from bsuite_zoo.agents.runtime.registry import AGENTS
from bsuite_zoo.cli import _assignments, _compare, _evaluate, _report, _run, _score, _tune, _watch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.wide
@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in read(p)], ids=lambda p: p.stem)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in re.findall(r"```python\n(.*?)```", read(page), re.DOTALL):
        exec(example, {"__name__": "__main__"})
        assert capsys.readouterr().out


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", read(page)):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            titles = re.findall(r"^#+ (.*)", read(linked).lower(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles], page


@functools.cache
def offered():
    """Returns the names in each module's `__all__`, which are those that users may rely on."""
    found = {}
    for path in (
        path for marker in ROOT.glob("*/py.typed") for path in marker.parent.rglob("*.py")
    ):
        if "__all__ =" in read(path):
            parts = path.relative_to(ROOT).with_suffix("").parts
            name = ".".join(["bsuite_zoo", *parts]).removesuffix(".__init__")
            found[name] = importlib.import_module(name).__all__
    return found


def test_the_api_page_names_all_that_is_public():
    api = read("docs/api.md")
    assert set(re.findall(r"^\| `(bsuite_zoo[\w.]+)` \|", api, re.MULTILINE)) <= offered().keys()
    for name, public in offered().items():
        assert name in api
        assert all(re.search(rf"[`.]{member}\b", api) for member in public), name


@pytest.mark.parametrize("name", AGENTS)
def test_a_fork_uses_only_public_names(name, tmp_path):
    public = {f"{module}.{member}" for module, names in offered().items() for member in names}
    used = set()
    forking.fork(name, tmp_path / "mine.py")
    for path in tmp_path.rglob("*.py"):
        nodes, modules = list(ast.walk(ast.parse(read(path)))), {}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1
                assert path.with_name(f"{node.module or node.names[0].name}.py").exists()
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("bsuite_zoo"):
                modules |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}
        used |= set(modules.values()) - offered().keys()
        for node in (node for node in nodes if isinstance(node, ast.Attribute)):
            owner = getattr(node.value, "id", None)
            assert owner == "self" or not re.fullmatch(
                r"stepper|_(?!replace$|_\w+__$)\w+", node.attr
            )
            if modules.get(owner) in offered():
                used.add(f"{modules[owner]}.{node.attr}")
    assert used
    assert used <= public


@pytest.mark.parametrize(
    ("command", "page"),
    [
        (_run, "command-line"),
        (_tune, "tuning"),
        (_score, "scoring"),
        (_compare, "comparing"),
        (_report, "report"),
        (_evaluate, "trained-agents"),
        (_watch, "trained-agents"),
    ],
)
def test_every_flag_is_described(command, page):
    values = flags.FlagValues()
    command.define_flags(values)
    assert [name for name in values if f"`--{name}" not in read(f"docs/{page}.md")] == []


def stated_defaults(name):
    """A page may give only what differs from the agent that it says it has the defaults of."""
    page = read(f"docs/agents/{name}.md").partition("## Results")[0]
    inherited = re.search(r"other defaults are those of \[.*?\]\((\w+)\.md", page)
    rows = re.findall(r"^\| `(\w+)` \| ([\w.,{}-]+) \|", page, re.MULTILINE)
    own = {key: _assignments._literal(text) for key, text in rows}
    return (stated_defaults(inherited[1]) if inherited else {}) | own


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_page_gives_its_defaults(name):
    algorithm, stated = find(name).Algorithm(2), stated_defaults(name)
    assert stated.keys() == algorithm.hyperparameters().keys()
    assert algorithm.configure(**stated).hyperparameters() == algorithm.hyperparameters()
