"""A user's code is recorded, travels with its runs, and is never taken for an earlier version."""

import importlib
import json
import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import cloudpickle
import pytest

from bsuite_zoo.agents import random
from bsuite_zoo.analysis import logs
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.sweeps import factory, plan, training
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.user_code import references

# On discounting_chain/2, action 2 earns 1.1 and any other 1.
ARM = """
from bsuite_zoo.agents import random

class Arm(random.Algorithm):
    offset: int = 0

    def act(self, state, key, timestep):
        {body}
"""
NOTEBOOK = """
import functools, jax, optax
from bsuite_zoo.agents import random

CHOICE, SETTINGS, OPTIMIZER = 2, {"names": {"a", "b", "c"}}, optax.adam(0.1)

@jax.jit
def pick(zero=0):
    return CHOICE + zero + 0 * len(SETTINGS) * len(OPTIMIZER)

class Arm(random.Algorithm):
    offset: int = 0

    def act(self, state, key, timestep):
        return pick() + self.offset, (), ()
"""


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("arm", "helper"):
        sys.modules.pop(name, None)


def write(body="return helper.CHOICE + self.offset, (), ()", choice=2, head="import helper"):
    Path("arm.py").write_text(head + ARM.format(body=body))
    Path("helper.py").write_text(f"CHOICE = {choice}\n")


def cell(text):
    """Runs text as a notebook's cell would be."""
    namespace = {"__name__": "__main__"}
    exec(text, namespace)
    return namespace["Arm"]


def run(agent="arm.py", bsuite_id="discounting_chain/2", **options):
    options = {"num_episodes": 2, "save_path": "out", "progress": False} | options
    frame = sweep.run(bsuite_id, agent, **options)
    return frame.status[0], round(frame.episode_return[0], 3)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("agent", ["arm.py", "arm.py:Arm", "arm:Arm"])
@pytest.mark.parametrize("edit", [{"choice": 1}, {"body": "return 1, (), ()"}])
def test_an_edit_is_refused_until_the_runs_are_replaced(agent, edit):
    write()
    assert run(agent) == ("done", 1.1)
    assert run(agent) == ("skipped", 1.1)
    write(**edit)
    with pytest.raises(
        FileExistsError, match=r"code of arm.* has changed since\. Pass --overwrite"
    ):
        run(agent)
    with pytest.raises(FileExistsError, match="has changed since"):
        run(agent, "discounting_chain/3")
    assert run(agent, overwrite=True) == ("done", 1)


@pytest.mark.usefixtures("in_process")
def test_comments_and_line_endings_are_no_edit_but_a_late_import_is_followed():
    write("import helper; return helper.CHOICE, (), ()", head="")
    assert run() == ("done", 1.1)
    text = "# A note.\n\n" + Path("arm.py").read_text()
    Path("arm.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert run() == ("skipped", 1.1)
    Path("helper.py").write_text("CHOICE = 1")
    with pytest.raises(FileExistsError, match="has changed since"):
        run()


@pytest.mark.usefixtures("in_process")
def test_a_name_runs_the_file_and_an_object_what_was_imported_which_stays_usable():
    write(choice=1)
    arm = importlib.import_module("arm")
    assert run(arm.Arm) == ("done", 1)
    assert run("arm:Arm") == ("skipped", 1)
    write(choice=2)
    assert run("arm:Arm", overwrite=True) == ("done", 1.1)
    stale = {"expected_warning": UserWarning, "match": "in memory is not as in the file"}
    with pytest.warns(**stale), pytest.raises(FileExistsError, match="arm:Arm has changed since"):
        run(arm.Arm)
    with pytest.warns(**stale):
        assert run(arm.Arm, overwrite=True) == ("done", 1)
    assert importlib.reload(arm) is arm


@pytest.mark.usefixtures("in_process")
def test_a_class_from_a_notebook_is_told_apart_by_what_it_refers_to():
    arm = cell(NOTEBOOK)
    assert run(arm) == ("done", 1.1)
    assert run(cell("\n\nUNRELATED = 1\n" + NOTEBOOK)) == ("skipped", 1.1)
    for edit in [("= 2,", "= 1,"), ("zero=0", "zero=1"), ("pick() +", "pick() -"), ("0.1", "0.2")]:
        with pytest.raises(FileExistsError, match="code of __main__:Arm has changed since"):
            run(cell(NOTEBOOK.replace(*edit)))
    assert run(arm, hyperparameters={"offset": -1}, overwrite=True) == ("done", 1)
    assert json.loads(next(Path("out").glob("*.json")).read_text())["backend"] == "compiled"

    run(arm, overwrite=True)
    arm.act.__globals__["CHOICE"] = 1  # JAX has compiled this very class with the old value.
    assert run(arm, overwrite=True) == ("done", 1)


@pytest.mark.wide
def test_a_new_kernel_gives_the_same_digest():
    program = "from bsuite_zoo.experiments.sweeps import factory\nprint(factory.of(Arm).digest)"
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK + program], capture_output=True, text=True
    )
    arm = cell(NOTEBOOK)
    cloudpickle.dumps(arm(3))
    assert done.stdout.strip() == factory.of(arm).digest


@pytest.mark.parametrize("agent", ["arm.py", "arm:Arm", "notebook"])
def test_a_job_needs_none_of_the_files_that_it_was_planned_from(agent, monkeypatch):
    write()
    if agent == "notebook":
        agent = cell("import helper\n" + ARM.format(body="return helper.CHOICE, (), ()"))
    request = Request(bsuite_id="discounting_chain/2", agent=agent, num_episodes=1)
    sent = cloudpickle.dumps(plan.unsaved(request))
    write(choice=1)
    Path("arm.py").unlink()
    sys.modules.pop("helper", None)
    monkeypatch.setattr(references, "_loaded", {})  # As in a new worker.
    report = training.start("sent", pickle.loads(sent), [None], training.Pace(1e9, 1e9))[0]
    assert (report.error, report.rows[-1]["episode_return"]) == (None, pytest.approx(1.1))


@pytest.mark.wide
def test_real_workers_take_a_file_and_a_notebooks_subclass_of_it():
    write()
    subclass = cell("import arm\nclass Arm(arm.Arm):\n    offset = -1")
    options = {"num_episodes": 2, "checkpoint_seconds": 0, "workers": 1}
    frame = sweep.run("discounting_chain/2", ["arm.py", subclass], **options)
    assert frame.episode_return.round(3).tolist() == [1.1, 1]


@pytest.mark.usefixtures("in_process")
def test_runs_with_different_code_are_scored_apart():
    write()
    run(save_path="out/seed_0")
    write(choice=1)
    run(save_path="out/seed_1", seed=1)
    with pytest.warns(UserWarning, match="differ, and are scored apart"):
        loaded = logs.load("out")
    assert len(set(re.findall(r"\[code=\w{8}\]", repr(loaded)))) == 2


@pytest.mark.usefixtures("in_process")
def test_code_that_needs_the_whole_grid_gets_it_with_a_warning():
    write("return timestep.observation.ravel().argmax() % 2, (), ()")
    with pytest.warns(UserWarning, match="cannot take compact observations .*ravel"):
        assert run(bsuite_id="deep_sea/0")[0] == "done"


@pytest.mark.usefixtures("in_process")
def test_a_factory_that_fixes_its_seed_gets_a_warning(recwarn):
    def fixed(obs_spec, action_spec):
        return random.default_agent(obs_spec, action_spec)

    def passed_on(obs_spec, action_spec, **more):
        return random.default_agent(obs_spec, action_spec, **more)

    sweep.run("catch/0", passed_on, dry_run=True)
    assert not [x for x in recwarn if "takes no seed" in str(x.message)]
    with pytest.warns(UserWarning, match="fixed takes no seed"):
        sweep.run("catch/0", fixed, dry_run=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def broken(:", r"arm\.py is no valid Python: .*line 1"),
        ("import absent", "No module named 'absent'"),
        ("x = 1", "has no default_agent"),
        (ARM.format(body="pass") + "class Other(Arm): pass", r"several .* as in arm\.py:Other"),
        (ARM.format(body="raise ValueError('Oh.')"), r"Oh\. \(arm\.py, line 8\)"),
        (
            ARM.format(body="return 0, (), ()")
            + textwrap.dedent("""
            def default_agent(obs_spec, action_spec, seed):
                return random.default_agent(obs_spec, action_spec, seed, algorithm=Arm, offset=1)
            """),
            "offset is 0 there and 1 here. Change the defaults in its Algorithm",
        ),
    ],
)
def test_a_file_that_cannot_work_is_explained_before_training(text, message):
    Path("arm.py").write_text(text)
    with pytest.raises(SystemExit, match=message):
        main(["run", "--agent=arm.py"])
    assert not Path("runs").exists()
