import os
import re
from pathlib import Path

import pytest

from bsuite_zoo.analysis import discovery, logs

ONE = ["catch/0"]
LOG = "bsuite_id_-_catch-0.csv"


def whose(folders, **options):
    return [(run.agent, run.seed) for run in logs.load(folders, **options).runs.itertuples()]


def test_a_tree_is_read_as_agents_and_seeds(tmp_path, write):
    for name in ("dqn-lr=0.1/seed_10", "dqn-lr=0.1/seed_2", "dqn-lr=0.03/seed_2", ".hidden"):
        write(tmp_path / name, ONE)
    assert whose(tmp_path) == [("dqn-lr=0.03", 2), ("dqn-lr=0.1", 2), ("dqn-lr=0.1", 10)]
    assert whose(f"old={tmp_path}")[0] == ("old/dqn-lr=0.03", 2)
    assert whose(str(tmp_path / "dqn-lr=0.03")) == [("dqn-lr=0.03", 2)]
    assert whose(f"lr=low={tmp_path / 'dqn-lr=0.03'}") == [("lr=low", 2)]


def test_folders_are_one_agent_only_under_one_name(tmp_path, write, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a, b = (write(tmp_path / name / "logs", ONE).relative_to(tmp_path) for name in "ab")
    assert whose([a, b]) == [("a/logs", 0), ("b/logs", 0)]
    assert whose({"dqn": [a, b]}) == whose([f"dqn={a}", f"dqn={b}"]) == [("dqn", 0), ("dqn", 1)]
    for twice in ([a, a], {"x": [a, a]}):
        with pytest.raises(ValueError, match="named twice"):
            logs.load(twice)
    monkeypatch.chdir(a)
    assert whose(".") == [("logs", 0)]


def test_shards_of_one_recorded_seed_join_unless_they_overlap(tmp_path, write):
    a = write(tmp_path / "a", ["catch/0"], seed=7, record={})
    b = write(tmp_path / "b", ["catch/1"], seed=7, record={})
    assert whose({"dqn": [a, b]}) == [("dqn", 7), ("dqn", 7)]
    write(b, ["catch/0"], seed=7, record={})
    with pytest.raises(ValueError, match="are both catch/0 of dqn with seed 7"):
        logs.load({"dqn": [a, b]})


def test_odd_folder_names_work_and_control_characters_go(tmp_path, write):
    folder = write(tmp_path / "résultats [v2] (final)", ONE)
    assert whose(folder) == whose(str(folder)) == [(folder.name, 0)]
    assert whose({"a\x1b[2J\nb": folder}) == [("a [2J b", 0)]


def test_what_is_no_folder_of_logs_is_named(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n")
    for given, error, message in [
        (tmp_path / "typo", FileNotFoundError, "typo does not exist"),
        (tmp_path / "notes.csv", NotADirectoryError, "notes.csv is a file"),
        (tmp_path, ValueError, "holds no bsuite logs.*notes.csv"),
        ([], ValueError, "at least one folder"),
        (3, ValueError, "not 3"),
        (f"={tmp_path}", ValueError, "is empty"),
    ]:
        with pytest.raises(error, match=message):
            logs.load(given)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("summary.csv", "is no log"),
        ("bsuite_id_-_catch-20.csv", "'catch/20' is an unknown bsuite id"),
        ("bsuite_id_-_catch-0 (1).csv", "unknown bsuite id"),
        ("bsuite_id_-_catch-1.xlsx", "does not end in .csv"),
        ("bsuite_id_-_catch-0.json", "no sound run record"),
    ],
)
def test_a_file_that_is_left_out_gets_a_warning(tmp_path, write, name, cause):
    (write(tmp_path, ONE) / name).write_text("[]")
    with pytest.warns(UserWarning, match=f"{re.escape(name)}.*{cause}"):
        assert len(whose(tmp_path)) == 1


def test_damaged_logs_are_all_named_and_can_be_skipped(tmp_path, write):
    write(tmp_path, ["catch/0", "catch/1", "catch/2"])
    (tmp_path / LOG).write_text("")
    (tmp_path / "bsuite_id_-_catch-2.csv").write_text("episode\n1\n")
    with pytest.raises(ValueError, match=r"(?s)catch-0.csv is empty.*catch-2.csv lacks.*skip_bad"):
        logs.load(tmp_path)
    with pytest.warns(UserWarning, match="It is left out"):
        assert logs.load(tmp_path, skip_bad=True).runs.bsuite_id.tolist() == ["catch/1"]


def test_a_record_reveals_a_log_that_lost_whole_rows(tmp_path, write):
    path = write(tmp_path, ONE, record={}) / LOG
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    with pytest.warns(UserWarning, match="catch-0.csv is cut off"):
        assert logs.load(tmp_path).runs.status[0] == "short"


def test_a_record_from_a_later_release_is_refused(tmp_path, write):
    with pytest.raises(ValueError, match="Upgrade"):
        logs.load(write(tmp_path, ONE, record={"version": 99}))


def test_unlike_records_get_a_warning(tmp_path, write):
    for pixels in ("int8", "unsigned"):
        write(tmp_path / pixels, ["mnist/0"], record={"mnist": {"pixels": pixels}})
    with pytest.warns(UserWarning, match="MNIST pixel modes differ"):
        logs.load(tmp_path)
    write(tmp_path / "int8", ONE, record={"hyperparameters": {"epsilon": 1}})
    with pytest.warns(UserWarning, match="runs of int8 differ, and are scored apart"):
        frame = logs.load(tmp_path / "int8").to_frame()
    assert dict(zip(frame.bsuite_id, frame.agent, strict=True)) == {
        "catch/0": "int8 [epsilon=1]",
        "mnist/0": "int8 [epsilon=unset]",
    }


def test_limits_are_checked_before_any_file_is_read(tmp_path, write, monkeypatch):
    write(tmp_path, ["catch"])
    monkeypatch.setattr(Path, "read_bytes", None)
    os.truncate(tmp_path / LOG, 16_100_000)
    with pytest.raises(ValueError, match=r"catch-0.csv has 16.1 MB.*16 MB"):
        logs.load(tmp_path)
    monkeypatch.setattr(discovery, "MAX_FILES", 19)
    with pytest.raises(ValueError, match="limit of 19 files"):
        logs.load(tmp_path)


def test_a_loop_of_links_ends(tmp_path, write):
    (write(tmp_path, ONE) / "again").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="already read"):
        assert len(whose(tmp_path)) == 1


def test_the_rows_come_with_their_settings(tmp_path, write):
    frame = logs.load({"a": write(tmp_path, ["deep_sea/1", "catch/0"])}).to_frame()
    last = frame.groupby("bsuite_id").last()
    assert last.episode.tolist() == [10_000, 10_000]
    assert last.loc["deep_sea/1", ["agent", "seed", "size"]].tolist() == ["a", 0, 12]


def test_the_table_has_a_row_for_each_run_of_any_kind(tmp_path, write):
    write(tmp_path, ["catch/0"], episodes=500, record={})
    (tmp_path / "bsuite_id_-_catch-1.csv").write_text("episode,total_regret\n10000,4000\n")
    (tmp_path / "gym_-_A-v0.csv").write_text("steps,episode,total_return\n9,9,0\n10,10,5\n")
    with pytest.warns(UserWarning, match="mixes runs"):
        runs = logs.load(tmp_path).runs
    assert runs[["experiment", "kind", "status", "completed", "episodes"]].values.tolist() == [
        ["catch", "bsuite", "short", True, 500],
        ["catch", "bsuite", "finished", True, 10_000],
        ["gym:A-v0", "other", "finished", True, 10],
    ]
    assert (runs.score[1], runs.mean_return[2], runs.final_return[2]) == pytest.approx(
        (0.75, 0.5, 5)
    )


def test_an_empty_folder_in_a_tree_and_mixed_seeds_are_named(tmp_path, write):
    write(tmp_path / "seed_0", ["catch/0"], record={})
    write(tmp_path / "seed_0", ["catch/1"], seed=7, record={})
    (tmp_path / "seed_1").mkdir()
    with pytest.warns(UserWarning, match="seed_"):
        empty, mixed = logs.load(tmp_path).warnings
    assert "seed_1 is a folder without logs" in empty
    assert "seed_0 holds runs with the seeds [0, 7]" in mixed


def test_a_log_whose_record_names_another_id_is_refused(tmp_path, write):
    write(tmp_path, ["deep_sea/20"], record={"bsuite_id": "deep_sea/0"})
    with pytest.raises(ValueError, match=r"deep_sea-20\.csv is a log of deep_sea/0"):
        logs.load(tmp_path)


def test_a_folder_with_logs_of_two_origins_gets_a_warning(write, tmp_path):
    write(write(tmp_path, ["bandit"]), ["bandit/0"], record={})
    with pytest.warns(UserWarning, match=r"logs that have none \(19, such as"):
        logs.load(tmp_path)
