"""The source's import rules: downward only, no cycle, and no private name from another folder."""

import ast
import graphlib
import importlib.util
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import only those after it. Within `agents` and `experiments` the same holds again.
LAYERS = [
    [
        "cli",
        "experiments",
        "analysis",
        "agents",
        "environments",
        "networks",
        "replay",
        "user_code",
        "formats",
        "checks",
    ],
    ["agents.runtime", "agents.parts", "agents.base"],
    ["experiments.sweep", "experiments.sweeps", "experiments.backends"],
]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for marker in ROOT.glob("*/py.typed")
    for path in marker.parent.rglob("*.py")
}


def imports(module, text, is_package=False):
    """Yields the full name of all that a module imports from the project, anywhere in its text."""
    package = f"bsuite_zoo.{module if is_package else module.rpartition('.')[0]}"
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{origin}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (x.removeprefix("bsuite_zoo.") for x in names if x.startswith("bsuite_zoo."))


def within(name, package):
    return f"{name}.".startswith(f"{package}.")


def faults(imported):
    """Takes each module's imports, and yields what breaks a rule."""
    for module, name in [(one, name) for one, names in imported.items() for name in names]:
        for upper, lower in (pair for order in LAYERS for pair in itertools.combinations(order, 2)):
            if within(module, lower) and within(name, upper):
                yield f"{module} imports {name}, which lies above it"
        if not within(name, module.partition(".")[0]) and "._" in name:
            yield f"{module} imports the private {name}"
    graph = {
        module: {name if name in imported else name.rpartition(".")[0] for name in names}
        for module, names in imported.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"a cycle: {error.args[1]}"


def test_the_source_keeps_the_rules():
    assert {name.partition(".")[0] for name in SOURCES} == set(LAYERS[0])
    imported = {
        module: [*imports(module, path.read_text(encoding="utf-8"), path.name == "__init__.py")]
        for module, path in SOURCES.items()
    }
    assert "agents.parts.policies" in imported["agents.dqn"]
    assert list(faults(imported)) == []


@pytest.mark.parametrize(
    ("texts", "fault"),
    [
        ({"replay.a": "from ..agents import dqn"}, "lies above"),
        ({"agents.parts.a": "def f():\n from ..runtime.calls import init"}, "lies above"),
        ({"agents.a": "from ..replay._spans import entries"}, "private"),
        ({"agents.a": "from ..replay.uniform import _draw_slots"}, "private"),
        ({"cli.a": "from . import b", "cli.b": "from .a import f"}, "cycle"),
    ],
)
def test_each_rule_can_fail(texts, fault):
    (found,) = faults({module: [*imports(module, text)] for module, text in texts.items()})
    assert fault in found


def test_formats_and_checks_need_no_jax():
    names = ", ".join(f"bsuite_zoo.{x}" for x in SOURCES if x.startswith(("formats", "checks")))
    program = f"import sys, {names}; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
