import re
from pathlib import Path

import nbclient
import nbformat
import pytest


@pytest.mark.wide
def test_the_tutorial_runs_and_finds_what_it_looks_for(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)  # So that it compiles as a user's would.
    notebook = nbformat.read(Path(__file__).parents[1] / "notebooks/tutorial.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    warnings = [output.text for output in outputs if output.get("name") == "stderr"]
    assert [text for text in warnings if "ipywidgets" not in text] == []  # NumPyro's tqdm asks.
    shown = [output.data for output in outputs if "data" in output]
    assert sum("image/png" in data for data in shown) == 2
    text = "\n".join(data["text/plain"] for data in shown)
    assert re.search(r"^\S*linear_dqn scores lower than dqn", text, re.MULTILINE)
    assert (tmp_path / "runs/tutorial.html").exists()
