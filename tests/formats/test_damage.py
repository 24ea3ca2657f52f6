"""A JSON file whose fields are wrong is refused, with the field and the cause."""

import json

import pytest

from bsuite_zoo.formats import label_files, records, tuning_files
from bsuite_zoo.formats.versions import DamagedError

RECORD = records.FORMAT.header | {
    "bsuite_id": "catch/0",
    "agent": "random",
    "hyperparameters": {},
    "seed": 0,
    "backend": "compiled",
    "num_episodes": 5,
    "mnist": None,
    "status": "finished",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_opens_as_an_editor_saved_it(encoding, tmp_path):
    assert records.parse(tmp_path, json.dumps(RECORD).encode(encoding)) == RECORD


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": "0"}, "Expected int, got str.*seed"),
        ({"hyperparameters": []}, "Expected object, got array.*hyperparameters"),
        ({"environment": 1}, "Expected str, got int.*environment"),
        ({"num_episodes": None}, "it has no length"),
        ({"mnist": {}}, "it lacks pixels.*mnist"),
        ({"format": "bsuite-zoo label"}, "it is no run"),
    ],
)
def test_a_record_with_a_wrong_field(change, cause, tmp_path):
    with pytest.raises(DamagedError, match=rf"run\.json is damaged: {cause}"):
        records.parse(tmp_path / "run.json", json.dumps(RECORD | change).encode())


@pytest.mark.parametrize("key", ["status", "mnist", "num_episodes", "agent"])
def test_a_record_that_lacks_a_field(key, tmp_path):
    rest = {name: value for name, value in RECORD.items() if name != key}
    with pytest.raises(DamagedError, match=f"it lacks {key}"):
        records.parse(tmp_path, json.dumps(rest).encode())


@pytest.mark.parametrize(("label", "field"), [((" ", 0), "label"), (("DQN", "1"), "position")])
def test_a_label_with_a_wrong_field(label, field, tmp_path):
    label_files.write(tmp_path, label_files.Label(*label))
    with pytest.raises(DamagedError, match=rf"label\.json is damaged: .*\.{field}"):
        label_files.read(tmp_path)


@pytest.mark.parametrize(
    ("trial", "cause"),
    [
        ((1, {"epsilon": 0.1}), "trial 0 does not belong"),
        ((0, {"discount": 0.1}), "trial 0 does not belong"),
        ((0, {"epsilon": 0.1}, "finished", []), "trial 0 cannot be finished"),
        ((0, {"epsilon": 0.1}, "finished", ["1"]), r"trials\[0\]\.values\[0\]"),
    ],
)
def test_a_tuning_with_a_wrong_trial(trial, cause, tmp_path):
    path = tmp_path / tuning_files.NAME
    tuning_files.write(path, {"search": {"epsilon": "0..1"}}, [tuning_files.Trial(*trial)])
    with pytest.raises(DamagedError, match=f"{cause}.*Delete its folder"):
        tuning_files.read(path)
