"""`sweep.run`, training in this process. Real workers are in sweeps/test_workers.py."""

import json
import os
import stat
import threading
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import pytest
from bsuite.logging import csv_load

from bsuite_zoo import agents
from bsuite_zoo.checks import memory
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.sweeps import plan, resources, training
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run
from bsuite_zoo.experiments.sweeps.store import Folder


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def started(monkeypatch):
    """The ids of each batch, in the order in which they were started."""
    seen, start = [], training.start

    def spy(name, jobs, *rest):
        seen.append([job.task.bsuite_id for job in jobs])
        return start(name, jobs, *rest)

    monkeypatch.setattr(training, "start", spy)
    return seen


def jobs_of(bsuite_id, agent, **options):
    return plan.expand(Request(bsuite_id=bsuite_id, agent=agent, **options))


def run(bsuite_id="catch/0-2", agent="random", **options):
    return sweep.run(bsuite_id, agent, **{"num_episodes": 20, "save_path": "out"} | options)


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("bsuite_id*")}


def test_agents_grid_and_seeds_multiply_out_into_folders_that_bsuite_loads():
    frame = run("catch/0-1", "dqn,actor_critic", grid={"discount": [0.5, 0.9]}, seed=3, seeds=2)
    assert len(frame) == 16
    assert (frame.status == "done").all()
    assert (frame.steps == 180).all()
    assert frame.groupby(["agent", "discount", "seed"]).folder.nunique().tolist() == [1] * 8
    for row in frame.itertuples():
        assert Path(row.folder) == Path(f"out/{row.agent}-discount={row.discount}/seed_{row.seed}")
        logs, _ = csv_load.load_bsuite(row.folder)
        assert logs[logs.bsuite_id == row.bsuite_id].total_regret.max() == row.total_regret
        record = json.loads(files(row.folder)["bsuite_id_-_catch-1.json"])
        assert (record["seed"], record["hyperparameters"]["discount"]) == (row.seed, row.discount)


def test_the_longest_goes_first_and_the_finished_are_skipped(started):
    run("catch/0")
    frame = run("bandit/0,catch/0,cartpole/0,catch/1")
    assert started == [["catch/0"], ["cartpole/0"], ["catch/1"], ["bandit/0"]]
    assert frame.status.tolist() == ["done", "done", "skipped", "done"]
    assert (frame.episode == 20).all()


def test_how_the_work_is_cut_changes_no_byte(started, monkeypatch):
    paused, pause = [], Run.pause
    monkeypatch.setattr(Run, "pause", lambda self: paused.append(self) or pause(self))
    short = {"num_episodes": 2, "checkpoint_seconds": 0}
    run(save_path="whole", num_episodes=2)
    assert not paused
    run(save_path="often", **short)
    assert len(paused) > 6
    assert len(started) == 6  # A run stays in its worker.
    for shard in ("1/2", "0/2"):
        run(save_path="shards", shard=shard, num_episodes=2)
    started.clear()
    run(save_path="batch", vmap=True, **short)
    assert started[0] == ["catch/0", "catch/1", "catch/2"]
    assert len(files("whole")) == 6
    assert files("whole") == files("often") == files("shards")
    for name, content in files("whole").items():
        batched = files("batch")[name]
        if name.endswith(".json"):
            content, batched = json.loads(content) | {"batched": True}, json.loads(batched)
        assert batched == content
    assert not list(Path().rglob(".checkpoints/*"))


def test_shards_split_a_sweep_whole_and_evenly():
    options = {"num_episodes": None, "dry_run": True, "progress": False}
    shards = [run("SWEEP", "dqn", shard=f"{i}/3", **options) for i in range(3)]
    assert len({bsuite_id for shard in shards for bsuite_id in shard.bsuite_id}) == 468
    assert [len(shard) for shard in shards] == [156] * 3
    steps = [shard.estimated_steps.sum() for shard in shards]
    assert max(steps) < 1.1 * min(steps)


def test_the_step_estimate_is_exact_where_episodes_have_one_length():
    for job in jobs_of("quick,memory_len/7,umbrella_length/7", "random", num_episodes=1):
        if not job.task.bsuite_id.startswith(("cartpole", "mountain_car")):
            environment, steps = job.task.real(), 1
            environment.reset()
            while not environment.step(0).last():
                steps += 1
            assert resources.steps(job) == steps, job


def test_overwrite_replaces_the_selected_runs_but_never_mixes_settings():
    run(seed=1)
    before = files("out")
    with pytest.raises(FileExistsError, match="holds catch/2 with other settings: seed is 1"):
        run("catch/0-1", seed=0, overwrite=True)
    run(overwrite=True, dry_run=True)
    assert files("out") == before
    run(overwrite=True)
    run(save_path="fresh")
    assert files("out") == files("fresh")


def test_a_run_that_another_command_holds_is_waited_for(started):
    (job,) = jobs_of("catch/0", "random", num_episodes=20, save_path="out")
    other, held = Folder(job.folder, [job]), threading.Event()
    other.create()
    (report,) = training.start("other", [job], [None], training.Pace(1e9, 1e9)).values()

    def other_command():
        with other.claimed(job):
            held.set()
            while len(started) < 3:
                threading.Event().wait(0.01)
            other.save(job, report)

    threading.Thread(target=other_command, daemon=True).start()
    held.wait()
    assert run().status.tolist() == ["skipped", "done", "done"]


def test_a_function_is_an_agent_and_its_exception_is_named():
    class Fussy:
        def __init__(self, obs_spec, action_spec):
            self.size = obs_spec.shape

        def select_action(self, timestep):
            return {(10, 5): 1}[self.size]

        def update(self, timestep, action, new_timestep):
            pass

    np.random.seed(0)
    run("catch/0", Fussy, dry_run=True)
    assert np.random.random() == np.random.RandomState(0).random()
    with pytest.warns(
        UserWarning, match=r"bandit/0, seed 0: KeyError: \(1, 1\) \(in select_action"
    ):
        frame = run("bandit/0,catch/0", Fussy, checkpoint_seconds=0)
    assert frame.status.tolist() == ["failed", "done"]


def test_a_full_disk_stops_the_sweep_which_then_resumes(monkeypatch):
    run(save_path="whole")
    fsync = os.fsync

    def nearly_full(descriptor):
        first = files("out").get("bsuite_id_-_catch-0.json", b"")
        if b"finished" in first and stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", nearly_full)
        with pytest.raises(OSError, match=r"Cannot write .*catch-1.*No space left"):
            run()
    assert run().status.tolist() == ["skipped", "done", "done"]
    assert files("out") == files("whole")


def test_a_run_that_stopped_early_does_not_pass_for_a_whole_one():
    options = {"bsuite_id": "deep_sea/0,catch/0", "num_episodes": 1400}
    for status in ("done", "skipped"):
        frame = run(stop_when_solved=True, **options)
        assert frame.episode.tolist() == [1400, 1200]
        assert (frame.status[1], frame.stopped_early[1]) == (status, "too late")
    with pytest.raises(FileExistsError, match="stop_when_solved is True there and False here"):
        run(stop_when_solved=False, **options)
    assert run(**options).status.tolist() == ["skipped"] * 2


def test_workers_are_as_many_as_fit(monkeypatch):
    monkeypatch.setattr(resources.loky, "cpu_count", lambda: 8)
    jobs = [[job] for job in jobs_of("catch", "dqn")]
    assert resources.count_workers(jobs[:2], None) == 2
    monkeypatch.setattr(memory, "total", lambda: 2.5e9)
    assert resources.count_workers(jobs, None) == 3
    with pytest.raises(MemoryError, match=r"in each of 4 workers.*Use --workers=3"):
        resources.count_workers(jobs, 4)
    with pytest.raises(MemoryError, match=r"a batch needs .* Lower --memory_gb"):
        run("catch", "dqn", seeds=10, vmap=True, memory_gb=500)


def large_batches(obs_spec, action_spec, seed):
    return agents.dqn.default_agent(obs_spec, action_spec, seed, batch_size=10**8)


@pytest.mark.parametrize(
    ("ids", "agent", "options"),
    [
        ("catch/0", "dqn", {"hyperparameters": {"batch_size": 1e8}}),
        ("catch/0", "shooting", {"hyperparameters": {"num_rollouts": 1e9}}),
        ("deep_sea", "random", {"record_episodes": 10**4}),
        pytest.param("catch/0", large_batches, {}, marks=pytest.mark.wide),
    ],
)
def test_what_a_step_or_a_recording_takes_counts_too(ids, agent, options, monkeypatch):
    monkeypatch.setattr(memory, "total", lambda: 8e9)
    with pytest.raises(MemoryError, match="does not fit in memory"):
        sweep.run(ids, agent, dry_run=True, **options)


def test_the_memory_limit_of_a_job_step_counts(tmp_path):
    for name, text in {
        "proc/self/cgroup": "0::/slurm/job/step",
        "sys/fs/cgroup/slurm/job/step/memory.max": "max",
        "sys/fs/cgroup/slurm/job/memory.max": "1234\n",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert memory.total(tmp_path) == 1234


def test_overwrite_deletes_nothing_from_a_folder_in_use():
    run()
    before = files("out")
    (job,) = jobs_of("catch/2", "random", num_episodes=20, save_path="out")
    with (
        Folder(job.folder, [job]).claimed(job),
        pytest.raises(FileExistsError, match="Another run"),
    ):
        run(overwrite=True)
    assert files("out") == before


def test_what_cannot_be_recorded_is_refused():
    with pytest.raises(ValueError, match="no name to record"):
        run(agent=lambda obs_spec, action_spec: None)
    with pytest.raises(ValueError, match="schedule cannot be recorded"):
        run(agent="dqn", hyperparameters={"schedule": lambda step: 0})


def test_what_a_run_keeps_does_not_grow_with_its_episodes():
    def kept(episodes):
        tracemalloc.start()
        trained = Run(*jobs_of("bandit/0", "random", num_episodes=episodes))
        assert sum(map(len, trained)) == episodes
        size, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    kept(10)
    assert kept(20_000) < kept(2_000) + 200_000  # Keeping each row would take over 5 MB.


def test_a_worker_holds_on_to_few_programs(monkeypatch):
    cleared = []
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    monkeypatch.setattr(training, "_programs", set())
    monkeypatch.setattr(training, "_MAX_PROGRAMS", 2)
    run("catch/0-4,bandit/0")
    assert not cleared
    run("cartpole/0")
    assert cleared


def test_ids_that_differ_only_in_values_share_a_program():
    jobs = plan.unsaved(Request(bsuite_id="quick"))
    # The five basic ones with their variants, both deep seas, both memories, and four others.
    assert len({*map(resources.program, jobs)}) == 11
