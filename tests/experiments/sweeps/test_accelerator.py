"""How a plan is shared between an accelerator and the cores, with a CPU that stands in for one."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import types

import jax
import pytest

from bsuite_zoo.checks import memory
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.backends.batching import Batch
from bsuite_zoo.experiments.sweeps import plan, pools, resources, training
from bsuite_zoo.experiments.sweeps.options import Request, Resources
from bsuite_zoo.experiments.sweeps.store import Folder


@pytest.fixture
def h100(monkeypatch):
    """A device with 80 GB, of which JAX may take 60, in a host with 128 GB and 16 cores."""
    device = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 60e9})
    monkeypatch.setattr(resources, "accelerator", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    monkeypatch.setattr(memory, "total", lambda: 128e9)
    monkeypatch.setattr(resources.loky, "cpu_count", lambda: 16)


def jobs_of(bsuite_id, agent, **options):
    return plan.unsaved(Request(bsuite_id=bsuite_id, agent=agent, **options))


def place(jobs, **how):
    found = resources.place(jobs, Resources(**how))
    return [*map(len, found.here)], [*map(len, found.on_workers)], found.workers


def test_it_gets_the_large_batches_and_the_cores_get_the_rest(h100):
    jobs = jobs_of("catch,bandit/0-1,memory_size/3", "dqn")
    assert place(jobs) == ([20], [1, 1, 1], 3)
    assert place(jobs, vmap=True) == ([2, 20, 1], [], 0)
    assert place(jobs, vmap=False) == ([], [1] * 23, 16)
    assert place(jobs, scheduler="tcp://127.0.0.1:1") == ([], [1] * 23, 0)
    slow = jobs_of("bandit", "dqn", diagnostics=True)
    slow += jobs_of("catch/0-9", "dqn", backend="dm_env")
    assert place(jobs + slow) == ([20], [1] * 33, 15)


def test_batches_fit_the_host_too_and_workers_batches_ignore_the_device(h100, monkeypatch):
    jobs = jobs_of("catch", "dqn", seeds=10)  # Each takes about 22 MB at its peak.
    assert place(jobs)[0] == [200]
    assert place(jobs, workers=4, vmap=True) == ([], [32] * 6 + [8], 4)
    monkeypatch.setattr(memory, "total", lambda: 4e9)
    assert place(jobs)[0] == [64, 64, 64, 8]
    with pytest.raises(MemoryError, match=r"a batch needs .* Lower --memory_gb"):
        place(jobs, memory_gb=30)


def test_a_dry_run_shows_the_batches(h100, capsys, tmp_path):
    ids = "--bsuite_id=catch,bandit/0-1"
    main(["run", "--agent=random", ids, "--dry_run", f"--save_path={tmp_path}"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[-3] == "Batch 1, on the gpu: 20 runs of random on catch"
    assert lines[-2] == "One by one, on CPU workers at the same time: 2 runs"


@pytest.fixture
def run_both(h100, tmp_path, monkeypatch):
    """Runs a batch here and a lone run in a real worker. The batch waits until that is stored."""
    stored, save = threading.Event(), Folder.save

    def saving(folder, job, report):
        try:
            save(folder, job, report)
        finally:
            stored.set()

    def submit(pool, worker, function, *arguments):
        def later():
            assert stored.wait(120), "The worker did not run beside the accelerator."
            return function(*arguments)

        return at_once(pool, worker, later)

    at_once = pools.Here.submit
    monkeypatch.setattr(Folder, "save", saving)
    monkeypatch.setattr(pools.Here, "submit", submit)
    options = {"num_episodes": 20, "save_path": tmp_path, "progress": False}
    return lambda **more: sweep.run("catch/0-7,bandit/0", "random", **options | more)


@pytest.mark.wide
def test_both_work_at_the_same_time(run_both, tmp_path):
    assert set(run_both().status) == {"done"}
    records = [json.loads(path.read_text()) for path in tmp_path.glob("*.json")]
    assert [x["bsuite_id"] for x in records if not x.get("batched")] == ["bandit/0"]


@pytest.mark.wide
@pytest.mark.parametrize("bsuite_id", ["bandit/0", "catch/0"])
def test_an_error_on_either_side_ends_both_and_the_sweep_resumes(run_both, bsuite_id):
    def fail(row):
        if row["bsuite_id"] == bsuite_id:
            Folder.save(None, None, None)

    with pytest.raises(AttributeError):
        run_both(callback=fail)
    assert set(run_both().status) <= {"done", "skipped"}


def test_a_batch_waits_longer_for_its_checkpoints_than_a_run_alone(monkeypatch):
    def statuses(ids):
        jobs, pace = jobs_of(ids, "random", num_episodes=500), training.Pace(1e-9, 1e9)
        with contextlib.closing(training.Training(jobs, [None] * len(jobs), pace)) as started:
            return [report.status for report in started.advance().values()]

    monkeypatch.setattr(training, "_LONGEST_WAIT", 1e18)
    assert statuses("catch/0-1") == ["finished", "finished"]
    assert statuses("catch/0") == ["running"]


def test_a_batch_is_made_anew_once_half_of_its_runs_are_over(monkeypatch):
    def batch(backends):
        lanes.append(len(backends))
        return Batch(backends)

    lanes, ended = [], {}
    monkeypatch.setattr(training, "Batch", batch)
    jobs = [jobs_of("catch/0", "random", num_episodes=n)[0] for n in (1, 500)]
    started = training.Training(jobs, [None, None], training.Pace(1e9, 0))
    while len(ended) < 2:
        ended |= {k: x for k, x in started.advance().items() if x.status != "running"}
    assert lanes == [2, 1]
    assert [(x.status, x.rows[-1]["steps"]) for x in ended.values()] == [
        ("finished", 9),
        ("finished", 4500),
    ]


@pytest.mark.parametrize(
    ("plugin", "setup", "expected"),
    [(False, "", "1 None"), (True, "", "None None"), (True, "p.keep_to_cpu();", "1 cpu")],
)
def test_a_gpus_compiler_keeps_its_threads_and_nobody_claims_its_memory(
    plugin, setup, expected, tmp_path
):
    if plugin:
        (tmp_path / "jax_plugins").mkdir()
    program = f"from bsuite_zoo.experiments.sweeps import pools as p; {setup}"
    program += "import jax, os; p.configure_jax(); get = os.environ.get;"
    program += "print(get('PJRT_NPROC'), jax.config.jax_platforms,"
    program += "get('XLA_PYTHON_CLIENT_PREALLOCATE'))"
    ours = "PJRT_NPROC", "JAX_PLATFORMS", "XLA_PYTHON_CLIENT_PREALLOCATE"
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=variables)
    assert said.decode().strip() == f"{expected} false"
