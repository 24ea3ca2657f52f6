import errno
import json
import os
import shutil
import stat
from pathlib import Path

import pytest

from bsuite_zoo.experiments.sweeps import plan
from bsuite_zoo.experiments.sweeps.job import Report
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.store import Folder
from bsuite_zoo.formats.log_rows import Totals

STEM = "bsuite_id_-_catch-0"


def opened(path, bsuite_id="catch/0", agent="dqn", **options):
    options = {"num_episodes": 5, "save_path": path} | options
    (job,) = plan.expand(Request(bsuite_id=bsuite_id, agent=agent, **options))
    folder = Folder(path, [job])
    folder.check()
    folder.create()
    return folder, job


def report(status, episodes=5, **more):
    totals = Totals()
    return Report(status, rows=[totals.add(9, 1.0, {}) for _ in range(episodes)], **more)


def store(path, *arguments, **options):
    folder, job = opened(path, *arguments, **options)
    folder.save(job, report("finished"))


def contents(path):
    return {file.name: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agent": "random"}, "agent is dqn there and random here"),
        ({"seed": 3}, "seed is 0 there and 3 here"),
        ({"backend": "dm_env"}, "backend is compiled there and dm_env here"),
        ({"hyperparameters": {"epsilon": 0.1}}, "epsilon is 0.05 there and 0.1 here"),
        ({"mnist_pixels": "int8"}, "mnist_pixels is unsigned there and int8 here"),
    ],
)
@pytest.mark.parametrize("bsuite_id", ["mnist/0", "mnist/1"])
def test_other_settings_are_refused_by_name_for_any_id(tmp_path, bsuite_id, change, message):
    store(tmp_path, "mnist/0")
    with pytest.raises(FileExistsError, match=message):
        opened(tmp_path, bsuite_id, **change)


def test_ids_of_one_folder_may_differ_in_length(tmp_path):
    store(tmp_path)
    folder, job = opened(tmp_path, "catch/1", num_episodes=7)
    assert folder.stored(job) is None


def test_of_two_commands_that_found_a_folder_empty_only_one_writes(tmp_path):
    (first, ours), (second, theirs) = opened(tmp_path), opened(tmp_path, "catch/1", seed=1)
    first.save(ours, report("running"))
    with pytest.raises(FileExistsError, match="seed is 0 there and 1 here"):
        second.save(theirs, report("running"))
    assert not list(tmp_path.glob("*catch-1*"))


def test_a_run_has_one_writer_at_a_time(tmp_path):
    (first, ours), (second, theirs) = opened(tmp_path), opened(tmp_path)
    other, neighbour = opened(tmp_path, "catch/1")
    with first.claimed(ours), other.claimed(neighbour):
        assert not second.claim(theirs)
    with second.claimed(theirs), pytest.raises(FileExistsError, match="Another run is writing"):
        first.claimed(ours).__enter__()


@pytest.mark.parametrize("writes", range(3))
def test_a_full_disk_at_any_write_leaves_whole_files_and_no_false_claim(
    tmp_path, monkeypatch, writes
):
    folder, job = opened(tmp_path)
    folder.save(job, report("running", 2, checkpoint=b"state"))
    allowed = iter(range(writes))

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and next(allowed, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"Cannot write .*No space left"):
        folder.save(job, report("finished"))
    stored = folder.stored(job)
    assert (stored.status, stored.rows[0]["episode"]) == ("running", 5 if writes == 2 else 2)
    assert folder.checkpoint(job) == b"state"
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_checkpoint_goes_with_the_end_of_its_run_or_with_its_record(tmp_path):
    folder, job = opened(tmp_path)
    for end in (lambda: folder.save(job, report("finished")), (tmp_path / f"{STEM}.json").unlink):
        folder.save(job, report("running", 2, checkpoint=b"state"))
        end()
        assert folder.checkpoint(job) is None


def test_a_failure_without_episodes_keeps_the_log_and_adds_no_run(tmp_path):
    folder, job = opened(tmp_path)
    folder.save(job, Report("failed", "No start"))
    assert not list(tmp_path.glob("bsuite*"))
    folder.save(job, report("running", 2))
    folder.save(job, Report("failed", "Dead"))
    stored = folder.stored(job)
    assert (stored.status, stored.notes["error"], stored.rows[0]["episode"]) == (
        "failed",
        "Dead",
        2,
    )


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        ("json", lambda text: text[:-9], "json is damaged"),
        ("json", lambda text: "[]", "json is damaged"),
        ("json", lambda text: text.replace("seed", "x"), "lacks seed"),
        ("json", lambda text: json.dumps(json.loads(text) | {"version": 99}), "Upgrade"),
        ("csv", lambda text: text[:-9], "csv is damaged"),
        ("csv", lambda text: "", "csv is damaged"),
    ],
)
def test_a_damaged_file_is_named_and_left_alone(tmp_path, suffix, change, message):
    store(tmp_path)
    folder, job = opened(tmp_path)
    path = tmp_path / f"{STEM}.{suffix}"
    path.write_text(change(path.read_text()))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        folder.stored(job)
    assert contents(tmp_path) == before


def test_a_late_ctrl_c_does_not_undo_a_finished_run(tmp_path):
    store(tmp_path)
    folder, job = opened(tmp_path)
    folder.save(job, Report("interrupted"))
    assert folder.stored(job).status == "finished"


def test_a_file_that_windows_holds_for_a_moment_is_still_written(tmp_path, monkeypatch):
    denials, replace = [PermissionError()] * 2, os.replace

    def held(source, target):
        if denials:
            raise denials.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", held)
    store(tmp_path)
    assert not denials
    assert (tmp_path / f"{STEM}.csv").exists()


def test_a_log_from_elsewhere_is_not_overwritten(tmp_path):
    (tmp_path / f"{STEM}.csv").write_text("precious")
    with pytest.raises(FileExistsError, match="no record of its settings"):
        opened(tmp_path)


def test_a_run_of_format_version_1_counts_as_finished(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "fixtures" / "run_v1", tmp_path, dirs_exist_ok=True)
    folder, job = opened(tmp_path, agent="random", num_episodes=15)
    assert folder.stored(job).status == "finished"


@pytest.mark.parametrize("name", ["bsuite_id_-_catch-1.csv", "BSUITE_ID_-_bandit-3.CSV"])
def test_logs_from_elsewhere_beside_ours_get_a_warning(tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.warns(UserWarning, match=f"no record .1, such as {name}"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("name", "flag"),
    [("diagnostics/catch-0.csv", "diagnostics"), ("episodes/catch-0.npz", "record_episodes")],
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_from_elsewhere_is_neither_replaced_nor_removed(tmp_path, name, flag, overwrite):
    folder, job = opened(tmp_path, **{flag: 1})
    folder.save(job, report("running", 2))
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("precious")
    with pytest.raises(FileExistsError, match="belongs to no run here"):
        Folder(tmp_path, [job], overwrite).check()
    folder.start_over(job)
    assert folder.stored(job) is None
    assert (tmp_path / name).read_text() == "precious"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").replace(".", ",").encode(),
        lambda text: f"Steps, episode, and regret of my run\n\n{text}\n,,\n".encode("utf-16"),
        lambda text: "\r\n".join([text.splitlines()[0], *text.splitlines()[:0:-1], ""]).encode(
            "utf-8-sig"
        ),
    ],
)
def test_a_log_that_a_spreadsheet_saved_still_counts_as_finished(tmp_path, save):
    folder, job = opened(tmp_path)
    finished = report("finished")
    for row in finished.rows:
        row |= {"steps_overruled": 3, "My own": 0.25}
    folder.save(job, finished)
    log = tmp_path / f"{STEM}.csv"
    log.write_bytes(save(log.read_text()))
    assert folder.stored(job).rows == finished.rows[-1:]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_runs_go_on_and_a_leftover_mark_is_explained(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    with pytest.warns(UserWarning, match=r"no locks \(flock\)"):
        (first, ours), (second, theirs) = opened(tmp_path), opened(tmp_path)
    with first.claimed(ours):
        first.save(ours, report("finished"))
        with pytest.raises(OSError, match=r"was killed.*delete the folder .*\.locks"):
            second.claim(theirs)
    assert second.claim(theirs)
    assert second.stored(theirs).status == "finished"
