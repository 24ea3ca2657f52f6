"""Real processes, and what is left when they are killed."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from bsuite_zoo.agents.runtime import forking
from bsuite_zoo.checks import memory
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.sweeps import plan, pools
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.store import Folder

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

SCRIPT = [sys.executable, Path(__file__).parents[3] / "run_bsuite.py"]
PLAN = {"bsuite_id": "catch/0-2", "agent": "dqn", "num_episodes": 1500}
OFTEN = "--checkpoint_seconds=0.1"


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("bsuite_id*")}


def statuses(folder):
    return [json.loads(path.read_text())["status"] for path in sorted(folder.glob("*.json"))]


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


def submit(pool, function, *arguments):
    pool.renew(0)
    return pool.submit(0, function, *arguments)


def gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def checkpoints(folder):
    """Returns when each checkpoint was written."""
    times = set()
    for path in folder.glob(".checkpoints/*.npz"):
        with contextlib.suppress(FileNotFoundError):
            times.add(path.stat().st_mtime_ns)
    return times


@pytest.fixture
def start():
    """Starts a command in a process group of its own, as a terminal does, and later ends it."""
    started = []

    def start(*command):
        # A background job ignores SIGINT, and its children would inherit that.
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(psutil.Popen(command, start_new_session=True, **pipes))
        signal.signal(signal.SIGINT, previous)
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
            process.communicate()


def command(folder, *flags, **changes):
    settings = [f"--{name}={value}" for name, value in (PLAN | changes).items()]
    return *SCRIPT, *settings, f"--save_path={folder}", OFTEN, *flags


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The plan's files, from one undisturbed worker."""
    folder = tmp_path_factory.mktemp("expected")
    assert (sweep.run(**PLAN, save_path=folder, workers=1).status == "done").all()
    return files(folder)


@pytest.mark.wide
def test_ctrl_c_a_dead_worker_and_kill_9_change_no_byte(start, tmp_path, expected):
    def started_and_checkpointed(*flags, **changes):
        before = checkpoints(tmp_path)
        process = start(*command(tmp_path, *flags, **changes))
        wait_for(lambda: checkpoints(tmp_path) - before or process.poll() is not None)
        assert process.poll() is None, process.communicate()
        return process, process.children(recursive=True)

    process, children = started_and_checkpointed("--workers=2")
    os.killpg(process.pid, signal.SIGINT)
    output, _ = process.communicate()
    assert process.returncode == 130
    assert "not finished. Run the same again" in output
    assert "Traceback" not in output
    assert set(statuses(tmp_path)) == {"interrupted"}
    wait_for(lambda: all(map(gone, children)))

    process, children = started_and_checkpointed("--workers=2")
    assert sum("popen_loky" in " ".join(child.cmdline()) for child in children) == 2
    process.kill()
    process.communicate()
    wait_for(lambda: all(map(gone, children)))

    frame = sweep.run(**PLAN, save_path=tmp_path, dry_run=True)
    name = frame[frame.episode > 0].bsuite_id.iloc[0]
    output, _ = start(*command(tmp_path, bsuite_id=name)).communicate()
    assert "resumed at episode" in output

    process, children = started_and_checkpointed("--workers=1")
    next(child for child in children if "popen_loky" in " ".join(child.cmdline())).kill()
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert "2 done, 1 skipped" in output
    assert re.search(r"Trying dqn on catch/\d, seed 0 again. Its worker died of SIGKILL", output)

    assert files(tmp_path) == expected
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.slow
@pytest.mark.parametrize(("bsuite_id", "seconds"), [("catch/0", 0), ("catch/0-2", 0.05)])
def test_kill_9_at_many_moments(start, tmp_path, expected, bsuite_id, seconds):
    """A sweep with a checkpoint every few steps is so slow that 200 starts would not end it."""
    for kills in range(200):
        before = checkpoints(tmp_path)
        process = start(*command(tmp_path, f"--checkpoint_seconds={seconds}", bsuite_id=bsuite_id))
        wait_for(lambda: checkpoints(tmp_path) - before or process.poll() is not None)  # noqa: B023
        time.sleep(0.037 * kills)
        if process.poll() is not None:
            break
        process.kill()
        process.communicate()
        for job in plan.expand(Request(**PLAN, save_path=tmp_path)):
            Folder(tmp_path, [job]).stored(job)  # Raises if a file is not whole.
    assert (process.returncode, kills > 3) == (0, True)
    assert files(tmp_path)
    assert files(tmp_path).items() <= expected.items()


@pytest.mark.slow
def test_two_commands_share_one_plan_and_folder(start, tmp_path, expected):
    both = [start(*command(tmp_path, "--workers=1")) for _ in range(2)]
    done = [int(re.search(r"(\d) done", p.communicate()[0])[1]) for p in both]
    assert [process.returncode for process in both] == [0, 0]
    assert sum(done) == 3
    assert files(tmp_path) == expected


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "boot_dqn", "actor_critic"])
def test_a_wide_network_learns_the_same_alone_and_in_a_pinned_worker(start, tmp_path, agent):
    """Large products are the ones that XLA would split among threads."""
    what = {"agent": agent, "bsuite_id": "mnist_noise/0", "num_episodes": 1000}
    start(*command(tmp_path / "alone", **what)).communicate()
    sweep.run(**what, save_path=tmp_path / "worker")
    assert files(tmp_path / "alone") == files(tmp_path / "worker")


@pytest.mark.wide
def test_a_dask_cluster_survives_the_loss_of_a_worker_and_needs_no_copy_of_a_fork(
    start, tmp_path, expected, monkeypatch
):
    import distributed

    def dask(*arguments):
        host = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
        return start(Path(sys.executable).with_name("dask"), *arguments, *host)

    # The workers have a folder of their own, and the command's relative path means nothing there.
    for name in ("cluster", "client"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "cluster")
    monkeypatch.setenv("DASK_LOGGING__DISTRIBUTED", "error")
    dask("scheduler", "--port=0", "--scheduler-file=scheduler.json")
    with distributed.Client(scheduler_file="scheduler.json", timeout=300) as client:
        address = client.scheduler.address
        assert address.startswith("tcp://127.0.0.1:")
        workers = [dask("worker", address, "--nthreads=1", "--no-nanny") for _ in range(2)]
        client.wait_for_workers(2, timeout=300)

        monkeypatch.chdir(tmp_path / "client")
        process = start(*command("out", f"--scheduler={address}"))
        wait_for(lambda: len(checkpoints(Path("out"))) == 2 or process.poll() is not None)
        workers[0].kill()
        assert len(statuses(Path("out"))) >= 2
        assert statuses(Path("out")) != ["finished"] * 3
        output, _ = process.communicate()
        assert len(client.nthreads()) == 1

        forking.fork("dqn", "my_dqn.py")
        original = Path("my_dqn.py").read_text()
        fork = {
            "bsuite_id": "catch/0",
            "agent": "my_dqn.py",
            "save_path": "fork",
            "overwrite": True,
        }
        logs = []
        for text in (original, original.replace("td_errors**2", "0 * td_errors")):
            Path("my_dqn.py").write_text(text)
            assert sweep.run(**PLAN | fork, scheduler=address).status.tolist() == ["done"]
            logs.append(files("fork")["bsuite_id_-_catch-0.csv"])
    assert expected["bsuite_id_-_catch-0.csv"] == logs[0] != logs[1]
    assert process.returncode == 0, output
    assert files("out") == expected
    assert not list((tmp_path / "cluster").rglob("bsuite_id*"))


@pytest.mark.wide
@pytest.mark.skipif(len(pools.cores()) < 2, reason="needs two cores to pin to")
def test_workers_are_pinned_apart_even_across_sweeps(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with contextlib.closing(pools.Workers(1)) as a, contextlib.closing(pools.Workers(1)) as b:
        first, second = (submit(pool, pools.cores).result() for pool in (a, b))
    assert len(first) == len(second) == 1
    assert first != second


@pytest.mark.wide
@pytest.mark.skipif(len(pools.cores()) < 2, reason="BLAS starts no thread on one core")
def test_a_worker_that_is_not_pinned_starts_no_threads_for_blas(monkeypatch):
    def threads_that_blas_adds():
        before = psutil.Process().num_threads()
        import scipy.linalg  # noqa: F401

        return psutil.Process().num_threads() - before

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(pools, "cores", list)
    with contextlib.closing(pools.Workers(1)) as pool:
        assert submit(pool, threads_that_blas_adds).result() == 0


@pytest.mark.wide
def test_a_worker_that_dies_in_mid_message_blocks_nothing():
    def die_while_replying():
        import multiprocessing.connection

        def half(self, content):
            os.write(self.fileno(), bytes(content[:2]))
            os._exit(9)

        multiprocessing.connection.Connection._send = half

    with contextlib.closing(pools.Workers(1)) as pool:
        future = submit(pool, die_while_replying)
        assert "worker died" in str(future.exception(timeout=300))
        assert submit(pool, len, "new").result() == 3


@pytest.mark.wide
@pytest.mark.parametrize(
    ("total", "gain", "replaced"), [(100e9, 0.6e9, False), (1e9, 0.6e9, True), (100e9, 1.1e9, True)]
)
def test_a_worker_that_has_grown_too_large_is_replaced(monkeypatch, total, gain, replaced):
    def hold(size):
        sys.held = b"x" * int(size)
        return os.getpid()

    monkeypatch.setattr(memory, "total", lambda: total)
    with contextlib.closing(pools.Workers(2)) as pool:
        first, second, third = (submit(pool, hold, size).result() for size in (0, gain, 0))
    assert first == second
    assert (third != second) == replaced


@pytest.mark.wide
def test_closing_does_not_wait_for_a_worker_to_take_its_work():
    pool = pools.Workers(1)
    worker = psutil.Process(submit(pool, os.getpid).result())
    worker.suspend()
    future = submit(pool, len, bytes(10**7))
    wait_for(future.running)
    closing = threading.Thread(target=pool.close, daemon=True)
    closing.start()
    wait_for(lambda: not closing.is_alive())
    assert gone(worker)


@pytest.mark.wide
def test_compiled_programs_are_kept_for_the_next_start(start, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    cut_off = tmp_path / "bsuite-zoo" / "compiled" / "killed-cache"
    cut_off.parent.mkdir(parents=True)
    cut_off.write_bytes(b"half")
    start(*command(tmp_path / "out", agent="random", bsuite_id="bandit/0")).communicate()
    assert not cut_off.exists()
    assert list(tmp_path.glob("bsuite-zoo/compiled/jit_chunk-*"))


@pytest.mark.wide
def test_paused_dask_workers_get_no_runs_and_are_not_waited_for(monkeypatch):
    import dask
    import distributed

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        dask.config.set({"distributed.worker.memory.pause": 0.0001}),
        distributed.LocalCluster(1, processes=False, memory_limit="8GB", **local) as cluster,
    ):
        with contextlib.closing(pools.Cluster(cluster.scheduler_address)) as pool:
            with pytest.warns(UserWarning, match="Dask has paused workers"):
                wait_for(lambda: not pool.workers())
            assert pool.memory_limit() <= 8e9
        monkeypatch.setattr(pools, "_PATIENCE_SECONDS", 1)
        options = {"scheduler": cluster.scheduler_address, "progress": False}
        with (
            pytest.warns(UserWarning, match="paused"),
            pytest.raises(MemoryError, match="--memory-limit"),
        ):
            sweep.run("bandit/0", "random", save_path=cluster.workers[0].local_directory, **options)


@pytest.mark.wide
def test_a_chosen_cache_gets_the_limit_and_the_lock_and_keeps_its_other_entries(tmp_path):
    (theirs := tmp_path / "theirs-cache").write_text("precious")
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    del variables["JAX_COMPILATION_CACHE_MAX_SIZE"]
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    program = (
        "from bsuite_zoo.experiments.sweeps import pools; pools.configure_jax();"
        "import jax; jax.jit(abs)(1.0); assert jax.config.jax_compilation_cache_max_size == 2**30"
    )
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)
    assert theirs.read_text() == "precious"
    assert (tmp_path / "bsuite-zoo" / ".lockfile").exists()
    assert list(tmp_path.glob("bsuite-zoo/*-atime"))


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_the_manuals_job_array_keeps_its_shards_when_some_are_resubmitted():
    page = (Path(__file__).parents[3] / "docs" / "sweeps.md").read_text(encoding="utf-8")
    script = re.search(r"#SBATCH --array=0-15.*?(?=```)", page, re.DOTALL)[0]
    variables = os.environ | {"SLURM_ARRAY_TASK_ID": "7", "SLURM_ARRAY_TASK_COUNT": "2"}
    command = ["sh", "-c", script.replace("bsuite-zoo", "echo")]
    assert b"--shard=7/16" in subprocess.check_output(command, env=variables).split()
