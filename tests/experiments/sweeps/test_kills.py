"""`kill -9` at any moment, and then the same command, gives the bytes of an unbroken run."""

import contextlib
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from bsuite_zoo.cli.main import main

SMALL = "--agent=dqn --set=hidden_sizes=8 --set=replay_capacity=200"
SWEEPS = {
    "compiled": f"{SMALL} --bsuite_id=catch_noise/0 --num_episodes=6000",
    "bsuite": f"{SMALL} --bsuite_id=catch_noise/0 --backend=dm_env --num_episodes=200",
    "gymnasium": f"{SMALL} --env=gym:CartPole-v1 --num_steps=2000",
}
PATIENCE = 300  # In seconds.


def contents(folder):
    found = (x for x in folder.rglob("*") if x.is_file() and ".locks" not in x.parts)
    return {path.relative_to(folder): path.read_bytes() for path in found}


def checkpoints(folder):
    with contextlib.suppress(FileNotFoundError):  # Files come and go meanwhile.
        return {(x, x.stat().st_mtime_ns) for x in folder.glob("*/*/.checkpoints/*.npz")}
    return set()


@contextlib.contextmanager
def started(flags):
    command = [Path(sys.executable).with_name("bsuite-zoo"), *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def kill(flags, folder, delay, after_a_checkpoint, with_workers):
    """Says whether the command was still there to be killed."""
    before, deadline = checkpoints(folder), time.monotonic() + PATIENCE
    with started(flags) as process:
        while after_a_checkpoint and process.poll() is None and checkpoints(folder) <= before:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        with contextlib.suppress(subprocess.TimeoutExpired):
            assert process.wait(delay) == 0
            return False
        workers = psutil.Process(process.pid).children(recursive=True)
    for worker in workers if with_workers else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    return True


def check(name, workers, kills, tmp_path):
    flags = ["run", *SWEEPS[name].split(), "--seeds=2", f"--workers={workers}"]
    main([*flags, f"--save_path={tmp_path / 'unbroken'}"])
    folder, chance = tmp_path / "killed", random.Random(f"{name} {workers}")
    flags += ["--checkpoint_seconds=0.02", f"--save_path={folder}"]
    for count in range(kills):
        in_training = count % 3 < 2  # The others come while it starts, or takes up a checkpoint.
        delay = chance.uniform(0, 0.1 if in_training else 8)
        landed = kill(flags, folder, delay, in_training, with_workers=chance.random() < 0.5)
        assert count or (landed and checkpoints(folder)), "The first kill came too late."
        print(f"Kill {count}: {len(checkpoints(folder))} runs under way")
        if not landed:
            break
    main(flags)
    assert contents(folder) == contents(tmp_path / "unbroken")


@pytest.mark.wide
@pytest.mark.usefixtures("in_process")  # Only the commands that are killed have real workers.
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", SWEEPS)
def test_a_kill_changes_no_byte(name, workers, tmp_path):
    check(name, workers, 1, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", SWEEPS)
def test_many_kills_change_no_byte(name, workers, tmp_path):
    check(name, workers, 6, tmp_path)
