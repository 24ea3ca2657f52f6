"""Sweeps that a release left unfinished go on from their checkpoints, to that release's logs."""

import json
import tarfile
from pathlib import Path

import pytest

from bsuite_zoo.agents.runtime.registry import AGENTS
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.scheduling.run import Run

# Written by released versions, so never regenerate them: a new agent gets an archive of its own.
# Each folder AGENT-EXPERIMENT-BACKEND holds a run that was stopped after some 25 of its 60
# episodes, and the CSV beside it is the whole log.
FIXTURES = sorted((Path(__file__).parents[2] / "fixtures").glob("unfinished_v1*.tar.xz"))
CASES = [f"{name}-catch-compiled" for name in AGENTS]
CASES += [f"{name}-catch-dm_env" for name in AGENTS if name != "mixture"]
CASES += [f"{name}-deep_sea-compiled" for name in ("boot_dqn", "ppo", "generalist")]
pytestmark = pytest.mark.filterwarnings("ignore:.*has no effect")  # A record names every one.
# These meet near-ties, which XLA's lower optimisation level can tip the other way.
TIED = "alphazero", "muzero", "generalist-deep_sea"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for fixture in FIXTURES:
        with tarfile.open(fixture) as archive:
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


def resume(folder, **changes):
    """Gives the command that the record describes, and returns the log."""
    (path,) = folder.glob("*.json")
    record = json.loads(path.read_text())
    options = {key: record[key] for key in ("hyperparameters", "backend", "num_episodes")}
    done = sweep.run(record["bsuite_id"], record["agent"], save_path=folder, **options | changes)
    assert done.status.tolist() == ["done"]
    return path.with_suffix(".csv").read_text()


@pytest.mark.sampled
@pytest.mark.filterwarnings("ignore:.*other versions")
@pytest.mark.parametrize(
    "case", [pytest.param(x, marks=[pytest.mark.wide] * ("catch-compiled" not in x)) for x in CASES]
)
def test_it_resumes_to_the_released_log_which_a_new_run_gives_too(case, stored, episodes_played):
    rows = 16 if case.startswith(TIED) else None  # The header, and up to episode 25.
    released = (stored / f"{case}.csv").read_text().splitlines()
    log = resume(stored / case).splitlines()
    assert episodes_played == [*range(episodes_played[0], 61)]
    assert episodes_played[0] > 25
    assert (len(log), log[:rows]) == (len(released), released[:rows])
    if rows is None:
        assert resume(stored / case, overwrite=True).splitlines() == released


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*other versions")
@pytest.mark.parametrize("case", [case for case in CASES if case.startswith(TIED)])
def test_with_near_ties_it_gives_the_released_log_when_compiled_as_users_do(
    case, stored, in_process
):
    released = (stored / f"{case}.csv").read_text()
    assert resume(stored / case) == resume(stored / case, overwrite=True) == released


@pytest.mark.filterwarnings("ignore:.*other versions")
def test_a_users_factory_resumes_though_its_code_was_not_recorded(
    stored, episodes_played, monkeypatch
):
    monkeypatch.syspath_prepend(stored)
    with pytest.warns(UserWarning, match="before an agent's code was recorded"):
        log = resume(stored / "released-catch-auto", backend="auto")
    assert log == (stored / "released-catch-auto.csv").read_text()
    assert episodes_played[0] > 25
