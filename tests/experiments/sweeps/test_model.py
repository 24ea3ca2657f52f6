"""Random sequences of commands, against a model: a run is its config, and nothing finished is lost.

A kill may leave one of several states. So the model keeps all that are possible, and drops those
that the next command or the files contradict. The product is at fault when none is left.
"""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest
from hypothesis import strategies as st

from bsuite_zoo.analysis import returns
from bsuite_zoo.experiments import study, sweep
from bsuite_zoo.experiments.sweeps import store
from bsuite_zoo.formats.run_config import RunConfig

pytestmark = pytest.mark.usefixtures("in_process")

# The digits of each return say who earned it: the episode, the environment and the agent.
AGENT = """
import jax.numpy as jnp
from bsuite_zoo.agents import random

class Steady(random.Algorithm):  # {remark}
    def act(self, state, key, timestep):
        return jnp.int32({agent}), (), ()
"""
WORLD = """
import dm_env, numpy as np
from dm_env import specs

class World(dm_env.Environment):  # {remark}
    def __init__(self, seed):
        self.episode = 0
    def observation_spec(self):
        return specs.Array((1,), np.float32)
    def action_spec(self):
        return specs.DiscreteArray(3)
    def reset(self):
        self.episode += 1
        return dm_env.restart(np.zeros(1, np.float32))
    def step(self, action):
        return dm_env.termination(100.0 * self.episode + 10 * {world} + action, np.zeros(1, "f"))
"""
STUDY = """
env = "{spelling}world.py"
[[agents]]
label = "{label}"
agent = "{spelling}steady.py"
"""


class Config(NamedTuple):
    agent: int
    world: int
    length: int

    def reaches(self, earlier):
        return earlier is not None and self[:2] == earlier[:2] and self.length >= earlier.length


class Command(NamedTuple):
    """The files are edited to say this, and then it is run."""

    agent: int = 0
    world: int = 0
    length: int = 2
    label: str = "ours"
    spelling: str = ""
    overwrite: bool = False
    killed_at: int | None = None  # The number of changes to files that it still makes.


class Slot(NamedTuple):
    label: str
    finished: Config | None = None
    begun: Config | None = None


def slots_for(command, state):
    """A label goes to the runs of its agent. Only if there are none does it mean its former."""
    own = [x for x in state if command.agent in [run.agent for run in x[1:] if run]]
    return own or [x for x in state if x.label == command.label] or [Slot(command.label)]


def futures(command, state):
    """Yields each way in which a command may end, with the state that it then leaves."""
    wanted = Config(*command[:3])
    for slot in slots_for(command, state):
        _, finished, begun = slot
        whole = Slot(command.label, wanted)
        if command.overwrite or wanted.reaches(begun) or not (finished or begun):
            outcome, after = "done", whole
        elif finished == wanted:
            outcome, after = "skipped", slot._replace(label=command.label)
        elif wanted.reaches(finished):
            outcome, after = "done", whole
        else:
            yield "refused", state
            continue
        others = state - {slot}
        yield outcome, others | {after}
        partial = {begun, wanted, None} if outcome == "done" else {begun}
        for label, left in itertools.product({slot.label, command.label}, partial):
            yield "killed", others | ({Slot(label, finished, left)} if finished or left else set())
        yield "killed", others | {after}


class Killed(BaseException):
    pass


@contextlib.contextmanager
def dying(after):
    """The process dies at a change to a file. Whatever its handlers then try has no effect."""
    changes = itertools.count()

    def mortal(change):
        def call(path, *others, **keywords):
            if "runs" in Path(path).parts and os.path.exists(path) and ".locks" not in str(path):
                if (count := next(changes)) == after:
                    raise Killed
                if count > after:
                    return None
            return change(path, *others, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        for name in ("replace", "rename", "unlink", "rmdir") if after is not None else ():
            patch.setattr(os, name, mortal(getattr(os, name)))
        yield


def carry_out(command, in_study, keep):
    words = command._asdict() | {"remark": command.spelling}
    for name, text in {"steady.py": AGENT, "world.py": WORLD, "paper.toml": STUDY}.items():
        Path(name).write_text(text.format(**words))
    keywords = {"num_episodes": command.length, "overwrite": command.overwrite, "keep": keep}
    keywords |= {"save_path": "runs", "checkpoint_seconds": 0, "progress": False}
    named = (command.spelling + name for name in ("world.py", "steady.py"))
    try:
        with dying(command.killed_at):
            done = (
                study.run("paper.toml", **keywords) if in_study else sweep.run(*named, **keywords)
            )
        return done.status.item()
    except FileExistsError as error:
        return "refused" if "--overwrite" in str(error) else str(error)
    except Killed:
        for locks in [*Path("runs").rglob(".locks")]:  # The system frees a dead process's locks.
            shutil.rmtree(locks)
        return "killed"


def config_in(log):
    """Every log, whole or not, is that of one agent in one life of one environment."""
    paid = [int(float(line.split(",")[4])) for line in log.read_text().splitlines()[1:]]
    world, agent = divmod(paid[0] % 100, 10)
    assert paid == [100 * n + 10 * world + agent for n in range(1, len(paid) + 1)]
    return Config(agent, world, len(paid))


def finished_runs():
    """A whole replacement stands for the run that it has not yet been moved over."""
    found = {}
    for log in sorted(Path("runs").rglob("*.csv"), key=lambda x: ".replacing" in x.parts):
        if ".replacing" in log.parts and not log.with_suffix(".json").exists():
            continue  # It has been moved, and was being cleared away.
        record, config = json.loads(log.with_suffix(".json").read_text()), config_in(log)
        if record["status"] == "finished":
            assert config.length == record["num_episodes"]
            found[str(log).replace(".replacing" + os.sep, "")] = config
    return sorted(found.values())


def contents():
    found = (x for x in Path("runs").rglob("*") if x.is_file() and ".locks" not in x.parts)
    return {path: path.read_bytes() for path in found}


def check_scores(command, in_study):
    table = returns.by_run("runs")
    configs = [config_in(Path(path)) for path in table.path]
    assert (
        len({*zip(table.agent, (x.agent for x in configs), strict=True)}) == table.agent.nunique()
    )
    names = [x for x, run in zip(table.agent, configs, strict=True) if run == command[:3]]
    assert [x.partition(" [")[0] for x in names] == [command.label if in_study else "runs"]


def check(commands, in_study, keep="policy"):
    """Returns how each command ended."""
    states, outcomes = {frozenset()}, []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(action="ignore"),
    ):
        for command in commands:
            command, before = command if in_study else command._replace(label=""), contents()
            outcomes.append(outcome := carry_out(command, in_study, keep))
            possible = {future for state in states for future in futures(command, state)}
            on_disk = finished_runs()
            states = {
                state
                for ending, state in possible
                if (ending, sorted(x.finished for x in state if x.finished)) == (outcome, on_disk)
            }
            assert states, f"{command} was {outcome} and left {on_disk}. Possible: {possible}"
            if outcome == "refused":
                assert contents() == before
            elif outcome != "killed":
                check_scores(command, in_study)
    return outcomes


CHANGES = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"agent": st.integers(0, 2)}),
    st.fixed_dictionaries({"world": st.integers(0, 1)}),
    st.fixed_dictionaries({"length": st.integers(2, 4)}),
    st.fixed_dictionaries({"label": st.sampled_from(["ours", "theirs", "a third"])}),
    st.fixed_dictionaries({"spelling": st.sampled_from(["", "./"])}),
)


@st.composite
def histories(draw):
    """Each command differs from the one before in up to two things."""
    commands = [Command()]
    for _ in range(draw(st.integers(3, 7))):
        how = {"overwrite": draw(st.sampled_from([False, False, True]))}
        how["killed_at"] = draw(st.none() | st.integers(0, 30))
        commands.append(commands[-1]._replace(**draw(CHANGES) | draw(CHANGES) | how))
    return commands[draw(st.integers(0, 1)) :]


def check_histories(examples):
    """They are short already, and shrinking one would take minutes."""

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=examples, phases=[hypothesis.Phase.generate], report_multiple_bugs=False
    )
    @hypothesis.given(histories(), st.booleans(), st.sampled_from(["policy", "all"]))
    def holds(commands, in_study, keep):
        check(commands, in_study, keep)

    holds()


@pytest.mark.parametrize(
    "examples",
    [3, pytest.param(30, marks=pytest.mark.wide), pytest.param(200, marks=pytest.mark.slow)],
)
def test_any_history_of_commands_agrees_with_the_model(examples):
    check_histories(examples)


@pytest.mark.wide
@pytest.mark.parametrize(
    ("change", "keep"),
    [({"agent": 1, "overwrite": True}, "policy"), ({"length": 3}, "all")],
    ids=["overwritten", "extended"],
)
def test_a_replacement_may_be_killed_at_each_change_to_a_file(change, keep):
    for moment in itertools.count():
        second = Command(**change, killed_at=moment)
        third = second._replace(overwrite=False, killed_at=None)
        if check([Command(), second, third], in_study=False, keep=keep)[1] != "killed":
            break
    assert moment > 10


def test_a_new_label_finds_the_finished_run_behind_an_abandoned_replacement():
    commands = [Command(), Command(agent=1, overwrite=True, killed_at=4), Command(label="theirs")]
    assert check(commands, in_study=True) == ["done", "killed", "skipped"]


def test_a_label_is_not_shared_with_the_runs_that_it_has_displaced():
    commands = [Command(), Command(agent=1, label="theirs"), Command(agent=1)]
    assert check(commands, in_study=True) == ["done", "done", "skipped"]


def blind_to_environments(monkeypatch):
    flat = RunConfig.flat
    monkeypatch.setattr(
        RunConfig,
        "flat",
        lambda self, fields: flat(self, [x for x in fields if x != "environment_code"]),
    )


def removing_before_replacing(monkeypatch):
    def start_over(folder, job):
        for path in folder.path.glob("env_*"):
            path.unlink()

    monkeypatch.setattr(store.Folder, "start_over", start_over)


@pytest.mark.wide
@pytest.mark.parametrize("plant", [blind_to_environments, removing_before_replacing])
def test_the_histories_find_a_planted_fault(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=r"was (skipped|done|killed) and left"):
        check_histories(30)
