import re
from pathlib import Path

import nbclient
import nbformat
import pytest


def execute(name, folder, monkeypatch):
    """Returns its outputs, after a check that it warned of nothing."""
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # So that it compiles as a user's would.
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=str(folder))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    warnings = [output.text for output in outputs if output.get("name") == "stderr"]
    assert [text for text in warnings if "ipywidgets" not in text] == []  # NumPyro's tqdm asks.
    return outputs


@pytest.mark.wide
def test_the_maze_is_solved_drawn_and_plotted(tmp_path, monkeypatch):
    outputs = execute("own_environment", tmp_path, monkeypatch)
    assert any("steps, return 1\n" in output.get("text", "") for output in outputs)
    assert {"image/gif", "image/png"} <= {kind for x in outputs for kind in x.get("data", ())}


@pytest.mark.wide
def test_the_tutorial_runs_and_finds_what_it_looks_for(tmp_path, monkeypatch):
    shown = [
        output.data for output in execute("tutorial", tmp_path, monkeypatch) if "data" in output
    ]
    assert sum("image/png" in data for data in shown) == 2
    text = "\n".join(data["text/plain"] for data in shown)
    assert re.search(r"^\S*linear_dqn scores lower than dqn", text, re.MULTILINE)
    assert (tmp_path / "runs/tutorial.html").exists()
