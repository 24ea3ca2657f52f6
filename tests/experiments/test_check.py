"""`check` passes sound agents, and names the bugs of others."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest

from bsuite_zoo.agents import AGENTS, dqn
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import check, sweep


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Tabular:
    """Plain Q-learning, with a choice of bugs."""

    def __init__(self, obs_spec, action_spec, seed, discount=0.95, bug=""):
        self.rng, self.discount, self.bug = np.random.default_rng(seed), discount, bug
        self.q, self.visits = np.zeros((2, obs_spec.shape[0], action_spec.num_values))

    def q_values(self, observation):
        return self.q[observation.argmax()]

    def select_action(self, timestep):
        explores = self.rng.random() < 0.2
        return int(
            self.rng.integers(2) if explores else self.q_values(timestep.observation).argmax()
        )

    def update(self, timestep, action, new_timestep):
        if self.bug == "error" and new_timestep.reward > 4:
            raise ZeroDivisionError("a large reward")
        wrong = {
            "termination": 1,
            "truncation": not new_timestep.last(),
            "discount": self.discount * new_timestep.discount,
        }
        discount = self.discount * wrong.get(self.bug, new_timestep.discount)
        reward = new_timestep.reward * (2 if self.bug == "scale" else 1)
        of_next = np.mean if self.bug == "best next" else np.max
        place = timestep.observation.argmax(), action
        self.visits[place] += 1
        error = reward + discount * of_next(self.q_values(new_timestep.observation)) - self.q[place]
        self.q[place] += error / self.visits[place] ** 0.7


def failed(checkup):
    return [probe["name"] for probe in checkup.probes if not probe["passed"]]


@pytest.mark.wide
def test_a_plain_agent_passes_and_its_lack_of_memory_is_only_information():
    found = check.run(Tabular)
    assert (bool(found), found.likely_cause, failed(found)) == (True, None, [])
    assert {x["name"] for x in found.probes if x["status"] != "ok"} == {"memory"}
    assert str(found).endswith("It passed all probes.")


@pytest.mark.wide
@pytest.mark.parametrize("bug", ["termination", "truncation", "best next", "discount", "scale"])
def test_it_names_the_bug(bug):
    found = check.run(Tabular, {"bug": bug})
    assert (bool(found), found.causes[0]) == (False, bug)


def test_a_crash_fails_its_probe_with_the_error_and_the_others_still_run(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["check", f"--agent={__file__}:Tabular", "--set", "bug=error", "--format=json"])
    output = capsys.readouterr()
    found = json.loads(output.out)
    (crashed,) = (probe for probe in found["probes"] if not probe["passed"])
    assert crashed["name"] == "commitment"
    assert crashed["message"].startswith("ZeroDivisionError: a large reward (")
    assert (found["passed"], len(found["probes"])) == (False, 19)
    assert found["likely_cause"]
    assert "termination" in output.err  # Its progress.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name an agent"),
        ("logs --agent=dqn", "Name an agent"),
        ("--agent=dqm", "nearest is 'dqn'"),
        ("--agent=dqn,ppo", "one agent at a time"),
        ("--agent=dqn --set epsilon=2", "epsilon"),
        ("nowhere", "nowhere"),
    ],
)
def test_bad_input_is_refused_before_any_probe(arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["check", *arguments.split()])


@pytest.mark.wide
@pytest.mark.parametrize("name", [name for name in AGENTS if name not in ("random", "shooting")])
def test_each_learner_of_ours_passes(name):
    assert failed(check.run(name)) == []


@pytest.mark.wide
def test_bsuites_own_agents_are_taken():
    assert check.run("bsuite.baselines.jax.actor_critic:default_agent").probes[0]["status"] == "ok"


class Undying(dqn.Algorithm):
    def loss(self, params, state, batch, key):
        steps = batch.steps._replace(d_t=batch.steps.d_t * 0 + 1)
        return super().loss(params, state, batch._replace(steps=steps), key)


@pytest.mark.wide
def test_a_dqn_that_bootstraps_from_terminal_steps_is_told_so(capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["check", f"--agent={__file__}:Undying"])
    out = capsys.readouterr().out
    assert "termination  FAILED" in out
    assert "Likely cause: the target bootstraps from a terminal step." in out


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("backend", ["compiled", pytest.param("dm_env", marks=pytest.mark.wide)])
def test_values_that_run_away_are_reported_once_and_recorded(backend):
    def run(agent):
        settings = {"learning_rate": 0.03, "target_update_period": 1}
        options = {"hyperparameters": settings, "backend": backend, "checkpoint_seconds": 0.05}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sweep.run("catch/0", agent, num_episodes=300, save_path="a", overwrite=True, **options)
        record = json.loads(Path("a/bsuite_id_-_catch-0.json").read_text())
        return [str(x.message) for x in caught if "reached" in str(x.message)], record

    (message,), record = run(Undying)
    assert "q_values reached" in message
    assert "allow at most 100." in message
    assert record["runaway_values"] == "q_values"
    messages, record = run("dqn")
    assert (messages, "runaway_values" in record) == ([], False)
