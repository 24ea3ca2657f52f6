"""Checkpoints and early stops, within one process."""

import gc
import itertools
import weakref
from pathlib import Path

import pandas as pd
import pytest
from bsuite.experiments.deep_sea import analysis
from hypothesis import given
from hypothesis import strategies as st

from bsuite_zoo.agents import AGENTS, find
from bsuite_zoo.environments.catalogue import experiments
from bsuite_zoo.experiments.sweeps import plan
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run, verdict
from bsuite_zoo.formats import checkpoints, log_rows
from bsuite_zoo.formats.versions import DamagedError

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoint_v1"


@pytest.fixture
def job_of(tiny):
    def job_of(bsuite_id, agent, **options):
        options = {"hyperparameters": tiny(agent)} | options
        return plan.unsaved(Request(bsuite_id=bsuite_id, agent=agent, **options))[0]

    return job_of


def finish(run):
    for _ in run:
        pass
    return log_rows.to_csv(run.report("finished").rows)


def checkpoint_after(job, episode):
    run = Run(job)
    next(rows for rows in run if rows and rows[-1]["episode"] >= episode)
    assert run.can_pause
    return run.pause().checkpoint


@pytest.mark.sampled
@pytest.mark.parametrize("backend", ["compiled", "dm_env"])
@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_resumes_to_the_same_bytes(agent, backend, job_of, problem_for):
    job = job_of(problem_for(agent), agent, backend=backend, num_episodes=80)
    run = Run(job, checkpoint_after(job, 20))
    assert 20 <= run.latest["episode"] < 80
    assert finish(run) == finish(Run(job))


@pytest.mark.sampled
@pytest.mark.parametrize("backend", ["compiled", "dm_env"])
@pytest.mark.parametrize("name", experiments())
def test_every_experiment_resumes_to_the_same_bytes(name, backend, job_of):
    job = job_of(f"{name}/0", "random", backend=backend, num_episodes=12)
    run = Run(job, checkpoint_after(job, 3))
    assert run.latest
    assert finish(run) == finish(Run(job))


def test_a_checkpoint_from_before_the_first_episode_ends(job_of):
    job = job_of("cartpole/0", "random", num_episodes=3)
    first = Run(job)
    assert list(itertools.islice(first, 3)) == [[], [], []]
    run = Run(job, first.pause().checkpoint)
    assert run.backend.env.steps > 0
    assert finish(run) == finish(Run(job))


@pytest.mark.filterwarnings("ignore:.*other versions")
@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.npz")), ids=lambda path: path.stem)
def test_format_version_1_resumes(path, job_of):
    """The fixtures were written by a released version, so never regenerate them."""
    agent, experiment, backend = path.stem.split("-")
    small = {"num_ensemble": 3, "replay_capacity": 200, "hidden_sizes": 8}
    small = {name: small[name] for name in small if name in find(agent).Algorithm.declared()}
    job = job_of(f"{experiment}/0", agent, backend=backend, num_episodes=40, hyperparameters=small)
    run = Run(job, path.read_bytes())
    assert run.latest["episode"] >= 15
    log, released = finish(run).splitlines(), path.with_suffix(".csv").read_text().splitlines()
    assert (len(log), log[:13]) == (len(released), released[:13])  # Up to episode 14.


@given(st.data())
def test_damage_is_noticed_wherever_it_matters(data):
    content = (FIXTURES / "random-catch_noise-dm_env.npz").read_bytes()
    place = data.draw(st.integers(0, len(content) - 1))
    with pytest.raises(DamagedError):
        checkpoints.decode(content[:place])
    try:
        read = checkpoints.decode(
            content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :]
        )
    except DamagedError:
        return
    assert checkpoints.encode(read) == checkpoints.encode(checkpoints.decode(content))


def test_a_damaged_or_foreign_checkpoint_costs_time_only(job_of):
    job = job_of("catch/0", "random", num_episodes=30)
    foreign = checkpoint_after(job_of("catch/0", "dqn", num_episodes=30), 2)
    elsewhere = checkpoint_after(job_of("mountain_car/0", "random", num_episodes=30), 1)
    other = "is of a run that was built differently"
    for content, problem in [(b"junk", "is damaged"), (foreign, other), (elsewhere, other)]:
        with pytest.warns(UserWarning, match=f"random on catch/0, seed 0 {problem}"):
            run = Run(job, content)
        assert finish(run) == finish(Run(job))


def test_a_change_of_versions_in_mid_run_is_recorded(job_of):
    job = job_of("catch/0", "random", num_episodes=30)
    checkpoint = checkpoints.decode(checkpoint_after(job, 2))
    checkpoint.notes["versions"] = {"jax": "0.1"}
    with pytest.warns(UserWarning, match="other versions"):
        run = Run(job, checkpoints.encode(checkpoint))
    notes = Run(job, run.pause().checkpoint).report("running").notes
    assert notes["resumed_from"] == {"versions": {"jax": "0.1"}}


def test_a_newer_checkpoint_is_not_thrown_away(monkeypatch, job_of):
    job = job_of("catch/0", "random", num_episodes=30)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", checkpoints.FORMAT._replace(version=99))
        content = checkpoint_after(job, 2)
    with pytest.raises(ValueError, match="Upgrade"):
        Run(job, content)


@pytest.mark.parametrize(
    ("bsuite_id", "episode", "bad", "expected"),
    [
        ("deep_sea/0", 10, 9, None),
        ("deep_sea/0", 10, 8, "solved"),
        ("deep_sea/0", 1000, 1000, None),
        ("deep_sea/0", 1200, 0, "too late"),  # 2^10 + 100 = 1124
        ("deep_sea/1", 1200, 0, "solved"),
        ("deep_sea_stochastic/0", 90, 0, None),
        ("deep_sea_stochastic/0", 100, 80, None),
        ("deep_sea_stochastic/0", 100, 79, "solved"),
        ("catch/0", 5000, 0, None),
    ],
)
def test_when_a_score_is_decided(bsuite_id, episode, bad, expected):
    row = {"episode": episode, "total_bad_episodes": bad}
    assert verdict(bsuite_id, row) == expected


@pytest.mark.parametrize(
    ("agent", "expected"),
    [("random", "too late"), pytest.param("boot_dqn", "solved", marks=pytest.mark.slow)],
)
def test_stopping_early_keeps_the_rows_and_bsuites_score(agent, expected, monkeypatch, job_of):
    # bsuite's scorer needs this method, which pandas has dropped.
    monkeypatch.setattr(pd.Series, "append", lambda *both: pd.concat(both), raising=False)
    options = {"num_episodes": 1400}
    if agent == "boot_dqn":
        options = {"num_episodes": 500, "hyperparameters": {"num_ensemble": 5, "batch_size": 32}}
    whole = Run(job_of("deep_sea/0", agent, **options))
    short = Run(job_of("deep_sea/0", agent, stop_when_solved=True, **options))
    whole_log, short_log = finish(whole), finish(short)
    assert short.report("finished").notes["stopped_early"] == expected
    assert whole_log.startswith(short_log)
    assert whole_log != short_log
    for run in (whole, short):
        frame = pd.DataFrame(run.report("finished").rows).assign(size=10)
        assert analysis.score(frame) == (expected == "solved")


@pytest.mark.parametrize("backend", ["compiled", "dm_env"])
def test_a_run_frees_its_agent_without_the_garbage_collector(backend):
    (job,) = plan.unsaved(Request(bsuite_id="bandit/0", agent="random", backend=backend))
    gc.disable()
    try:
        run = Run(job)
        next(iter(run))
        stepper = weakref.ref(run.agent.stepper)
        del run
        assert stepper() is None
    finally:
        gc.enable()
