import json
import shutil
from pathlib import Path

import pytest

from bsuite_zoo.analysis import logs
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import study, sweep

ROOT = Path(__file__).parents[2]
STUDY = """\
seeds = 2
set = { epsilon = 0.2 }

[[agents]]
label = "Ours: λ & co"
agent = "dqn"
grid = { batch_size = [8, 16] }

[[agents]]
agent = "actor_critic"
set = { learning_rate = 0.01 }

[[environments]]
bsuite_id = "bandit/0-1"
num_episodes = 50

[[environments]]
env = "bsuite:catch"
env_set = { rows = 4 }
num_steps = 100
"""


def outline(tmp_path, content=STUDY, **overrides):
    (path := tmp_path / "paper.toml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    jobs = study.expand(path, {"save_path": tmp_path / "runs", **overrides})
    return [(job.label, job.folder, job.config.as_json()) for job in jobs]


def test_each_agent_and_environment_has_its_own_settings(tmp_path):
    jobs = outline(tmp_path)
    assert len(jobs) == 3 * 3 * 2
    settings = {label: record["hyperparameters"] for label, _, record in jobs}
    assert [*settings] == [f"Ours: λ & co, batch_size={n}" for n in (8, 16)] + ["actor_critic"]
    first, second, third = settings.values()
    assert (first["epsilon"], second["batch_size"], first["learning_rate"]) == (0.2, 16, 1e-3)
    assert (third["learning_rate"], "epsilon" in third) == (0.01, False)
    lengths = {x["bsuite_id"]: (x["num_episodes"], x.get("num_steps")) for *_, x in jobs}
    assert [*lengths.values()] == [(50, None), (50, None), (None, 100)]


def test_flags_override_the_file(tmp_path, capsys):
    jobs = outline(tmp_path, num_episodes=7, hyperparameters={"batch_size": 4}, bsuite_id="catch/0")
    assert {(x["bsuite_id"], x["num_episodes"]) for *_, x in jobs} == {("catch/0", 7)}
    assert [x["hyperparameters"].get("batch_size") for *_, x in jobs] == [4, 4, None, None]
    flags = "--dry_run", "--seeds=1", "--agent=actor_critic", f"--save_path={tmp_path}"
    main(["run", f"--study={tmp_path / 'paper.toml'}", *flags])
    assert "3 runs: 0 done" in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert outline(tmp_path, STUDY.replace("\n", "\r\n").encode(encoding)) == outline(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label", "lable", r"line 5, in \[\[agents\]\] number 1: Unknown key 'lable'.* 'label'"),
        ("seeds", "Seeds", "line 1: Unknown key 'Seeds'.* 'seeds'"),
        ("num_steps", "numsteps", r"line 20, in \[\[environments\]\] number 2.* 'num_steps'"),
        ("learning_rate", "learnin_rate", "line 11.* 'learning_rate'"),
        ("epsilon", "epsilom", "line 2.* 'epsilon'"),
        ("seeds = 2", "workers = 2", "Pass workers as a flag"),
        ("seeds = 2", "seeds = [0, 1]", "seeds must be how many there are"),
        ("seeds = 2", r'save_path = "C:\users"', "forward slashes"),
        ("[8, 16]", "8", "grid must be a table of lists"),
        ("num_steps = 100", "seed = 1", "Move it above"),
        ('"bandit/0-1"', '"bandit/0"\nenv = "a.py"', "env stands in for bsuite_id"),
        ("seeds = 2", "version = 2", "Upgrade"),
        ("seeds = 2", "#" * 10**5, "past the limit of 100 kB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        outline(tmp_path, STUDY.replace(old, new))


@pytest.mark.wide
def test_the_example_finds_its_files_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(study.expand(ROOT / "examples" / "paper.toml", {})) == 3 * 5 * 3


@pytest.mark.usefixtures("in_process")
def test_an_agent_is_spared_a_grid_that_is_meant_for_another(tmp_path):
    asked = {"bsuite_id": "catch/0", "agent": "random,dqn", "save_path": tmp_path, "dry_run": True}
    planned = sweep.run(grid={"epsilon": [0.1, 0.2]}, **asked)
    assert planned.agent.tolist() == ["random", "dqn", "dqn"]
    assert planned.epsilon.tolist()[1:] == [0.1, 0.2]
    with pytest.raises(ValueError, match="Unknown hyperparameter 'epsilom'"):
        sweep.run(grid={"epsilom": [0.1]}, **asked)


@pytest.mark.usefixtures("in_process")
def test_a_stored_study_resumes_and_a_new_label_reruns_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "fixtures" / "study_v1", tmp_path / "copy"))
    assert repr(logs.load("logs")) == "<Logs: 2 runs of Zeta/one, Alpha>"
    assert json.loads(Path("logs/Alpha/seed_0/label.json").read_text())["version"] == 1
    path = Path("study.toml")
    path.write_text(path.read_text().replace('"Alpha"', '"Beta"'))
    runs = study.run(path, seeds=2, workers=1, progress=False)
    assert runs.status.tolist() == ["skipped", "done"] * 2
    assert repr(logs.load("logs")) == "<Logs: 4 runs of Zeta/one, Beta>"
    with pytest.raises(FileExistsError, match="batch_size is 8 there and 4 here"):
        study.run(path, hyperparameters={"batch_size": 4})
