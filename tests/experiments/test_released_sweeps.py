"""Sweeps that a release left unfinished go on from their checkpoints, to that release's logs."""

import json
import tarfile
from pathlib import Path

import pytest

from bsuite_zoo.agents._registry import AGENTS
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments._run import Run

# Written by a released version, so never regenerate it. Each folder AGENT-EXPERIMENT-BACKEND holds
# a run that was stopped after some 25 of its 60 episodes, and the CSV beside it is the whole log.
FIXTURE = Path(__file__).parents[1] / "fixtures" / "unfinished_v1.tar.xz"
CASES = [f"{name}-catch-compiled" for name in AGENTS]
CASES += [f"{name}-catch-dm_env" for name in AGENTS if name != "mixture"]
CASES += [f"{name}-deep_sea-compiled" for name in ("boot_dqn", "ppo", "generalist")]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(FIXTURE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def episodes_played(monkeypatch, in_process):
    """A checkpoint that does not fit only costs time, so the log alone would not show it."""
    played, iterate = [], Run.__iter__

    def spy(run):
        for rows in iterate(run):
            played.extend(row["episode"] for row in rows)
            yield rows

    monkeypatch.setattr(Run, "__iter__", spy)
    return played


def resume(folder):
    """Gives the command that the record describes, and returns the log."""
    (path,) = folder.glob("*.json")
    record = json.loads(path.read_text())
    options = {key: record[key] for key in ("hyperparameters", "backend", "num_episodes")}
    done = sweep.run(record["bsuite_id"], record["agent"], save_path=folder, **options)
    assert done.status.tolist() == ["done"]
    return path.with_suffix(".csv").read_text()


@pytest.mark.filterwarnings("ignore:.*other versions")
@pytest.mark.parametrize("case", CASES)
def test_it_resumes_to_the_released_log(case, stored, episodes_played):
    assert resume(stored / case) == (stored / f"{case}.csv").read_text()
    assert episodes_played[0] > 25
