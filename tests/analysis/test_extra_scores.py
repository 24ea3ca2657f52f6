import pandas as pd
import pytest
from bsuite.logging import csv_load

from bsuite_zoo.analysis import comparison, report, scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep
from bsuite_zoo.experiments.sweeps import selection


def add_extra(folder, late_regret=300):
    """Chance has a regret of 1,200 in the last fifth."""
    (folder / "extra").mkdir(parents=True, exist_ok=True)
    log = {"episode": [10, 8000, 9000, 10_000], "total_chance_regret": [6, 4800, 5400, 6000]}
    log["total_regret"] = [6, 4000, 4100, 4000 + late_regret]
    for index in range(3):
        path = folder / "extra" / f"bsuite_id_-_meta_bandit_dependent-{index}.csv"
        pd.DataFrame(log).to_csv(path, index=False)
    return folder


def test_the_score_is_the_share_of_chance_regret_avoided_late(tmp_path):
    table = scores.by_extra([add_extra(tmp_path / "a"), add_extra(tmp_path / "b", 2000)])
    found = table[table.ids_found > 0]
    assert found[["agent", "score", "finished"]].values.tolist() == [
        ["a", 0.75, True],
        ["b", 0, True],
    ]
    assert len(table) == 10


def test_extra_runs_change_no_official_score(write, tmp_path):
    write(tmp_path / "dqn/seed_0", ["catch"])
    levels = scores.by_experiment, scores.by_tag, scores.by_seed, scores.by_run
    before = [level(tmp_path) for level in levels]
    for seed in (0, 1):
        add_extra(tmp_path / f"dqn/seed_{seed}")
    for level, expected in zip(levels, before, strict=True):
        pd.testing.assert_frame_equal(level(tmp_path), expected)
    assert scores.by_extra(tmp_path).seeds.max() == 2


@pytest.mark.wide
@pytest.mark.parametrize("official", [False, True])
def test_the_table_and_the_report_have_a_section(official, write, tmp_path, capsys):
    folders = [add_extra(tmp_path / name) for name in "ab"]
    if official:
        write(folders[0], ["catch/0"])
    main(["score", *map(str, folders)])
    out = capsys.readouterr().out
    assert "meta bandit dependent" in out
    assert ("task mean" in out) == official
    page = report.write(folders, tmp_path / "report.html", published=True).read_text()
    assert "Learning curves on meta_bandit_dependent" in page
    assert ("Scores by experiment" in page) == official
    with pytest.raises(ValueError, match="A comparison takes"):
        comparison.compare(folders)


def test_only_extra_selects_them():
    extra = set(selection.select("EXTRA"))
    assert len(extra) == 17
    assert not extra & set(selection.select("SWEEP,quick,memory"))


@pytest.mark.usefixtures("in_process")
@pytest.mark.wide
def test_a_sweep_keeps_them_out_of_the_way_of_bsuites_loader(tmp_path):
    ids = "bandit/0,meta_bandit_informative/0"
    sweep.run(ids, "random", save_path=tmp_path, num_episodes=2000, progress=False)
    assert set(csv_load.load_bsuite(str(tmp_path))[0].bsuite_id) == {"bandit/0"}
    assert scores.by_extra(tmp_path).score.max() == pytest.approx(0, abs=0.03)
