import json
import os
from pathlib import Path

import pandas as pd
import pytest

from bsuite_zoo.experiments._log import Totals
from bsuite_zoo.experiments._recorder import Recorder

DESCRIPTION = {"bsuite_id": "catch/0", "num_episodes": 100}


def record(folder, episodes, error=None, overwrite=False):
    totals = Totals()
    with Recorder(folder, DESCRIPTION, overwrite) as recorder:
        recorder.add([totals.add(9, 1.0, {}) for _ in range(episodes)])
        if error:
            raise error


def stored(folder):
    """Returns the last episode in the log, and the record."""
    stem = folder / "bsuite_id_-_catch-0"
    return pd.read_csv(f"{stem}.csv").episode.iloc[-1], json.loads(Path(f"{stem}.json").read_text())


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [(KeyboardInterrupt(), "interrupted", None), (FloatingPointError("NaN"), "failed", "NaN")],
)
def test_a_stopped_run_keeps_its_episodes_and_says_so(tmp_path, error, status, cause):
    with pytest.raises(type(error)):
        record(tmp_path, 13, error)
    episode, entry = stored(tmp_path)
    assert (episode, entry["status"], entry["error"]) == (13, status, cause)


def test_a_run_that_cannot_start_replaces_nothing(tmp_path):
    record(tmp_path, 100)
    before = stored(tmp_path)
    with pytest.raises(ZeroDivisionError):
        record(tmp_path, 0, ZeroDivisionError(), overwrite=True)
    assert stored(tmp_path) == before


def test_a_full_disk_leaves_the_old_log_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    record(tmp_path, 100)
    before = stored(tmp_path), sorted(tmp_path.iterdir())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Cannot write .*No space left"):
        record(tmp_path, 5, overwrite=True)
    assert (stored(tmp_path), sorted(tmp_path.iterdir())) == before


def test_two_runs_cannot_write_one_log(tmp_path):
    with Recorder(tmp_path, DESCRIPTION, overwrite=False):
        with pytest.raises(FileExistsError, match="Another run is writing"):
            record(tmp_path, 5, overwrite=True)
        with Recorder(tmp_path, DESCRIPTION | {"bsuite_id": "catch/1"}, overwrite=False):
            pass
