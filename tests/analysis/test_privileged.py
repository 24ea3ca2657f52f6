import base64
import json
import re

import pytest

from bsuite_zoo.analysis import comparison, plots, report, scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep


@pytest.fixture
def folders(write, tmp_path):
    seer = write(tmp_path / "seer", record={"privileged": True})
    return [seer, write(tmp_path / "plain", record={})]


@pytest.mark.wide
def test_a_planners_record_says_so(tmp_path, in_process):
    sweep.run("bandit/0", "shooting,random", save_path=tmp_path, num_episodes=3, progress=False)
    records = [json.loads(path.read_text()) for path in tmp_path.glob("*/*/*.json")]
    marks = {record["agent"]: record.get("privileged") for record in records}
    assert marks == {"shooting": True, "random": None}


def test_scores_are_marked(folders, capsys):
    for function in (scores.by_run, scores.by_seed, scores.by_experiment, scores.by_tag):
        frame = function(folders)
        assert frame.privileged.tolist() == (frame.agent == "seer").tolist()
    main(["score", *map(str, folders)])
    out = capsys.readouterr().out
    assert "seer (privileged)" in out
    assert "plain (privileged)" not in out


def test_the_report_marks_the_agent_and_does_not_rank_it(folders, tmp_path):
    with pytest.warns(UserWarning, match="Left out as privileged: seer"):
        page = report.write(folders, tmp_path / "report.html").read_text()
    assert ">seer (privileged)</th>" in page
    pictures = re.findall(r'base64,([^"]+)"', page)
    assert len(pictures) == 3
    assert all(b"seer (privileged)" in base64.b64decode(picture) for picture in pictures)


def test_privileged_agents_are_compared_only_among_themselves(folders, tmp_path):
    with pytest.raises(ValueError, match="Left out as privileged: seer"):
        comparison.compare(folders)
    record = json.loads((folders[0] / "bsuite_id_-_catch-0.json").read_text())
    for name in ("seer", "oracle"):
        (folder := tmp_path / "both" / name).mkdir(parents=True)
        (folder / "gym_-_A-v0.csv").write_text("steps,episode,total_return\n9,10000,1\n")
        (folder / "gym_-_A-v0.json").write_text(json.dumps(record | {"bsuite_id": "gym:A-v0"}))
    result = comparison.compare(tmp_path / "both")
    assert result.returns[["agent", "baseline"]].values.tolist() == [["oracle", "seer"]]
    assert "All of these agents are privileged" in str(result)


def test_errors_by_depth_share_a_panel(write, tmp_path):
    folder = write(tmp_path / "model", ["catch/0"], record={"diagnostics_version": 1})
    (folder / "diagnostics").mkdir()
    header = "steps,episode,error_depth_10,error_depth_2,loss"
    (folder / "diagnostics" / "catch-0.csv").write_text(f"{header}\n9,1,5,3,1\n18,2,4,2,1\n")
    _, panel = plots.diagnostics(folder, "catch").axes
    assert panel.get_title() == "error by depth"
    assert [list(line.get_ydata()) for line in panel.lines] == [[3, 2], [5, 4]]
