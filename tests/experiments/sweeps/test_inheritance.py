"""A command takes what it does not give from the runs in its folder."""

import contextlib
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from bsuite_zoo import agents
from bsuite_zoo.experiments import study, sweep, trained
from bsuite_zoo.experiments.sweeps import factory
from bsuite_zoo.experiments.sweeps.job import Report
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.plan import expand
from bsuite_zoo.experiments.sweeps.store import Folder
from bsuite_zoo.formats import revisions
from bsuite_zoo.formats.log_rows import Totals

# Each archive was written by the version that it stands for, so never regenerate them.
FIXTURES = Path(__file__).parents[2] / "fixtures"
pytestmark = [
    pytest.mark.usefixtures("in_process"),
    pytest.mark.filterwarnings("error::UserWarning", "ignore:.*standard MNIST"),
]


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unpack(name):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def plan(ids="bandit/0", agent=None, overwrite=False, **options):
    return expand(Request(bsuite_id=ids, agent=agent, **{"save_path": "out"} | options), overwrite)


def store(*arguments, **options):
    """Stores a run for each job of a plan, without training."""
    for job in plan(*arguments, **{"num_episodes": 1} | options):
        folder = Folder(job.folder, [job])
        folder.create()
        folder.save(job, Report("finished", rows=[Totals().add(1, 1.0, {})]))


def values(jobs, name):
    return [job.settings[name] for job in jobs]


def record(folder, stem):
    return json.loads(Path(folder, f"bsuite_id_-_{stem}.json").read_text())


def test_a_sweep_ends_as_the_agent_that_it_began_as(capsys):
    unpack("defaults_v2")
    runs = sweep.run("bandit/0-1,mnist/0-1", save_path="boot_dqn", num_episodes=5)
    assert runs.status.tolist() == ["skipped", "done"] * 2
    new, old = record("boot_dqn", "mnist-1"), record("boot_dqn", "mnist-0")
    assert new["hyperparameters"] == old["hyperparameters"]
    assert (new["hyperparameters"]["mask_prob"], new["mnist"]["pixels"]) == (0.5, "int8")
    (line,) = [x for x in capsys.readouterr().err.splitlines() if "Taken" in x]
    assert all(x in line for x in ("agent=boot_dqn", "prior_scale=3.0", "mnist_pixels=int8"))


@pytest.mark.parametrize(
    ("folder", "agent", "expected"),
    [
        ("dqn", "dqn", {"squashed_mean": False, "v_max": None}),
        ("subclass", "subclass.py", {"squashed_mean": True, "n_step": 2, "hidden_sizes": (8,)}),
        (
            "mixture",
            "mixture",
            {"member_settings": '{"boot_dqn": {"mask_prob": 0.5, "prior_scale": 3.0}}'},
        ),
    ],
)
def test_hyperparameters_that_a_record_lacks_are_as_it_ran(folder, agent, expected):
    unpack("defaults_v2")
    superseded = pytest.warns(UserWarning, match="superseded revision")  # Its ppo is.
    with superseded if agent == "mixture" else contextlib.nullcontext():
        runs = sweep.run("bandit/0", agent, save_path=folder, num_episodes=5, seeds=2, dry_run=True)
    assert runs.status.tolist() == ["skipped", "pending"]
    job = plan(agent=agent, save_path=folder, seeds=2)[1]
    assert {name: job.settings[name] for name in expected} == expected
    assert bool(job.inherited) == (folder != "dqn")


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 3},
        {"agent": "random"},
        {"backend": "dm_env"},
        {"perturb": "noise=0.1"},
        {"hyperparameters": {"epsilon": 0.2, "hidden_sizes": (8, 8)}},
        {"hyperparameters": {"network": "cnn"}},
    ],
)
def test_each_setting_is_taken_for_old_and_new_ids(options):
    store(**options)
    taken, given = plan("bandit/0-1"), plan("bandit/0-1", save_path="new", **options)
    assert [job.config for job in taken] == [job.config for job in given]
    assert any(job.inherited for job in taken)
    assert not any(job.inherited for job in given)


@pytest.mark.parametrize(("folder", "axis"), [("grid", "two_hot"), ("grid2", "distributional")])
def test_each_point_of_a_grid_goes_on_as_it_began(folder, axis):
    unpack("defaults_v2")
    runs = sweep.run("bandit/0", grid={axis: [False, True]}, save_path=folder, num_episodes=5)
    assert runs.status.tolist() == ["skipped"] * 2


@pytest.mark.wide
def test_a_factory_takes_the_defaults_of_the_agent_that_it_kept(monkeypatch):
    unpack("defaults_v2")
    monkeypatch.syspath_prepend(".")
    sweep.run("bandit/1", save_path="bd", num_episodes=5)
    taken = agents.load("bd/agents/bandit-1").hyperparameters
    assert (taken["mask_prob"], taken["prior_scale"]) == (0.5, 3)
    assert trained.evaluate("rb", 2).mean_return.tolist() == pytest.approx([0.2])  # As in 0.4.0.


def test_a_hyperparameter_that_could_not_be_declared_had_its_default():
    unpack("defaults_v2")
    assert sweep.run("bandit/0", save_path="opt", num_episodes=5).status.tolist() == ["skipped"]


def test_the_code_of_a_class_does_not_include_the_defaults_that_it_inherits(monkeypatch):
    def digest(**body):
        made = type("Made", (agents.find("dqn").Algorithm,), {"__module__": "__main__", **body})
        return factory.of(made).digest

    before, base = digest(epsilon=0.1), agents.find("dqn").Algorithm
    monkeypatch.setitem(base._written, "discount", base._written["discount"]._replace(default=0.5))
    assert before == digest(epsilon=0.1) != digest(epsilon=0.2)


def test_a_run_keeps_its_length_unless_its_experiment_is_longer():
    store("bandit/0", num_episodes=5)
    store("bandit/1", num_episodes=20_000)
    store("bandit/2", num_episodes=None, num_steps=50)
    assert [job.budget.length for job in plan("bandit/0-3")] == [10_000, 20_000, 50, 10_000]


def test_a_wider_grid_shares_the_settings_of_the_first():
    store(hyperparameters={"discount": 0.5}, grid={"epsilon": [0.1, 0.2]})
    wider = plan(grid={"epsilon": [0.2, 0.3]})
    assert (values(wider, "discount"), values(wider, "epsilon")) == ([0.5, 0.5], [0.2, 0.3])


def test_what_tells_folders_apart_is_not_taken():
    store(grid={"epsilon": [0.3]}, seeds=2, perturb="rotate")
    job = plan(seeds=2)[0]
    assert (job.settings["epsilon"], job.task.perturbation.changes()) == (0.05, {})


def test_of_two_sweeps_under_one_root_each_goes_on_as_itself():
    store(hyperparameters={"discount": 0.5}, grid={"epsilon": [0.1, 0.2]})
    store(hyperparameters={"discount": 0.7}, seeds=2)
    assert values(plan(grid={"epsilon": [0.1, 0.2]}), "discount") == [0.5, 0.5]
    assert values(plan(seeds=3), "discount") == [0.7] * 3


def test_nothing_comes_from_other_agents_or_from_runs_that_the_command_contradicts():
    store(hyperparameters={"discount": 0.5, "epsilon": 0.2}, seeds=2)
    assert values(plan(agent="ppo", seeds=2), "discount") == [0.99] * 2
    assert values(plan(hyperparameters={"epsilon": 0.3}, seeds=2), "discount") == [0.99] * 2
    assert values(plan(hyperparameters={"epsilon": 0.2}, seeds=2), "discount") == [0.5] * 2


def test_with_overwrite_only_the_runs_that_stay_count():
    store("bandit/0-1", hyperparameters={"discount": 0.5})
    assert values(plan("bandit/0", overwrite=True), "discount") == [0.5]
    assert values(plan("bandit/0-1", overwrite=True), "discount") == [0.99] * 2


@pytest.mark.wide
def test_in_a_study_an_agent_takes_only_from_its_own_label():
    top = (
        'bsuite_id = "bandit/0"\nnum_episodes = 2\n[[agents]]\nagent = "dqn"\nlabel = "dqn-fast"\n'
    )
    Path("s.toml").write_text(top + "set = { discount = 0.5 }")
    study.run("s.toml")
    Path("s.toml").write_text(top + '[[agents]]\nagent = "dqn"')
    runs = study.run("s.toml")
    assert runs.status.tolist() == ["skipped", "done"]
    assert [record(x, "bandit-0")["hyperparameters"]["discount"] for x in runs.folder] == [
        0.5,
        0.99,
    ]


def test_only_runs_of_an_earlier_revision_are_superseded():
    unpack("defaults_v2")
    unpack("run_and_agent_v3")
    assert revisions.superseded(record("boot_dqn", "bandit-0")) == []
    assert revisions.superseded(record("ppo", "bandit-0")) == []
    (fault,) = revisions.superseded(record("mixture", "bandit-0"))
    assert fault.startswith("ppo")
    assert sweep.run("bandit/0", save_path="ppo", num_episodes=5).status.tolist() == ["skipped"]


@pytest.mark.parametrize(
    ("archive", "name"),
    [("defaults_v2", name) for name in ("pixels", "c51", "rainbow", "subclass")]
    + [("run_and_agent_v3", "pixels")],
)
def test_a_saved_agent_values_images_as_it_did(archive, name):
    """The first archive's agents took pixels unscaled, and its rainbow had MuZero's mean."""
    unpack(archive)
    expected, own = json.loads(Path("saved/q_values.json").read_text()), {}
    if name == "subclass":
        own["algorithm"] = type("Algorithm", (agents.find("rainbow").Algorithm,), {"n_step": 2})
    agents.load(f"saved/{name}", **own).save("again")
    for folder in (f"saved/{name}", "again"):
        found = agents.load(folder, **own).q_values(np.uint8(expected["observation"]))
        assert found == pytest.approx(expected[name], rel=1e-4)
