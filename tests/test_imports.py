"""The rules for imports that `.importlinter` cannot express, and a proof that its own can fail."""

import ast
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [
    path.relative_to(ROOT) for x in ROOT.glob("*/py.typed") for path in x.parent.rglob("*.py")
]


def private_imports(path, text):
    """Yields each name with a leading `_` that a file takes from another top-level folder."""
    package = ".".join(["bsuite_zoo", *path.parent.parts])
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{origin}.{alias.name}" for alias in node.names):
                project, folder, *_ = name.split(".")
                if project == "bsuite_zoo" and folder != path.parts[0] and "._" in name:
                    yield name


def test_no_folder_takes_a_private_name_from_another():
    assert [x for path in SOURCES for x in private_imports(path, (ROOT / path).read_bytes())] == []


@pytest.mark.parametrize("text", ["from ..replay._a import b", "from ..replay.a import _b"])
def test_a_private_name_is_found(text):
    assert list(private_imports(Path("agents/a.py"), text))
    assert not list(private_imports(Path("replay/b.py"), text))


def test_formats_and_checks_need_no_jax_even_through_a_library():
    modules = [x.with_suffix("").parts for x in SOURCES if x.parts[0] in ("formats", "checks")]
    names = ", ".join(".".join(["bsuite_zoo", *parts]) for parts in modules)
    program = f"import sys, {names}; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.wide
def test_an_agent_that_needs_no_rlax_does_not_wait_for_it():
    program = (
        "import sys; from bsuite_zoo.experiments import sweep; "
        "sweep.run('bandit/0', 'random', num_episodes=1); assert 'rlax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_each_contract_of_the_linter_can_fail(tmp_path):
    package = tmp_path / "bsuite_zoo"
    for path in SOURCES:
        (package / path.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, package / path)
    planted = {
        "__init__.py": "",
        "replay/planted.py": "from ..agents import dqn",
        "agents/parts/planted.py": "def f():\n    from ..runtime import registry",
        "experiments/backends/planted.py": "from .. import sweep",
        "cli/one.py": "from . import other",
        "cli/other.py": "from .one import f",
    }
    for name, text in planted.items():
        (package / name).write_text(text)
    linter = shutil.which("lint-imports", path=Path(sys.executable).parent)
    command = [linter, "--no-cache", "--no-logo", ROOT / ".importlinter"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert done.returncode == 1
    assert "Contracts: 0 kept" in done.stdout
    assert "No cycles are allowed in bsuite_zoo.cli" in done.stdout
