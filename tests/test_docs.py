"""The manual describes the code as it is."""

import ast
import functools
import importlib
import re
import runpy
from pathlib import Path

import haiku as hk
import jax
import jax.numpy as jnp
import pytest
from absl import flags

from bsuite_zoo.agents import AGENTS, dqn, find
from bsuite_zoo.agents.parts.replays import Batch
from bsuite_zoo.agents.runtime import forking
from bsuite_zoo.cli import (
    _check,
    _compare,
    _estimate,
    _evaluate,
    _report,
    _run,
    _score,
    _tune,
    _watch,
)
from bsuite_zoo.replay.steps import Step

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


def test_the_api_page_and_the_kit_name_all_that_is_public():
    rows = [x for page in ("api", "kit") for x in read(f"docs/{page}.md").splitlines()]
    for name, public in offered().items():
        module = name.removeprefix("bsuite_zoo.")
        listed = " ".join(x for x in rows if x.startswith("|") and f"`{module}`" in x.split("|")[1])
        # The page says once that every agent's module has these.
        expected = set(public) - {"Algorithm", "TrainingState", "default_agent"}
        assert listed, name
        assert [x for x in expected if not re.search(rf"[`.]{x}\b", listed)] == [], name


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
        (_check, "check"),
        (_estimate, "estimate"),
        (_tune, "tuning"),
        (_score, "scoring"),
        (_compare, "comparing"),
        (_report, "paper"),
        (_evaluate, "trained-agents"),
        (_watch, "trained-agents"),
    ],
)
def test_every_flag_is_described(command, page):
    values = flags.FlagValues()
    command.define_flags(values)
    assert [name for name in values if f"`--{name}" not in read(f"docs/{page}.md")] == []


def table_of_agents(page):
    """Returns the cells of each row that starts with an agent's name."""
    rows = re.findall(r"^\| \[?`(\w+)`[^|]*\| (.*) \|$", read(page), re.MULTILINE)
    return {name: cells.split(" | ") for name, cells in rows if name in AGENTS}


def test_which_agent_has_every_agent_with_its_actions_and_its_measured_speed():
    table, measured = table_of_agents("docs/which-agent.md"), table_of_agents("docs/performance.md")
    assert table.keys() == AGENTS.keys()
    for name, (_, actions, *_, speed) in table.items():
        assert (actions == "Discrete") == find(name).Algorithm.discrete_only, name
        assert speed == (measured[name][1] if name in measured else "not measured")


@pytest.mark.parametrize("name", AGENTS)
def test_every_hyperparameter_has_a_meaning_as_the_manual_leaves_them_to_list(name):
    assert [key for key, x in find(name).Algorithm.declared().items() if not x.meaning] == []


def test_the_readmes_edit_makes_a_fork_into_double_dqn(tmp_path):
    forking.fork("dqn", path := tmp_path / "my_dqn.py")
    lines = re.search(r"```diff\n(.*?)```", read("README.md"), re.DOTALL)[1].splitlines(True)
    old, new = ("".join(x[1:] for x in lines if x[0] != sign) for sign in "+-")
    assert read(path).count(old) == 1
    path.write_text(read(path).replace(old, new), encoding="utf-8")

    def table(observations):
        return observations @ hk.get_parameter("q", (1, 2), init=jnp.zeros)

    algorithm = runpy.run_path(str(path))["Algorithm"](2, network=table, discount=0.5)
    online, target = ({"~": {"q": jnp.array([q])}} for q in ([1.0, 0.0], [4.0, 10.0]))
    seen, one = jnp.ones((1, 1)), jnp.ones(1)
    batch = Batch(Step(seen, jnp.array([0]), one, one, seen))
    state = dqn.TrainingState(online, target, (), 0)
    loss, _ = algorithm.loss(online, state, batch, jax.random.key(0))
    # The online network picks action 0, which the target network values at 4, not 10.
    assert loss == pytest.approx((1 + 0.5 * 4 - 1) ** 2)
