import io
import json
import subprocess
import sys

import pandas as pd
import pytest

from bsuite_zoo.analysis import comparison, scores
from bsuite_zoo.cli.main import main


@pytest.fixture
def call(capsys):
    def call(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return call


def test_scoring_imports_no_jax(full_sweep):
    code = (
        "import sys; from bsuite_zoo.cli.main import main; main(); assert 'jax' not in sys.modules"
    )
    command = [sys.executable, "-c", code, "score", full_sweep]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "full: full sweep, 468 of 468 runs finished" in output
    assert "*" not in output


def test_the_table_shows_what_is_missing_short_and_over(tmp_path, write, call):
    write(tmp_path, ["catch/0", "catch/5"])
    write(tmp_path, ["mnist/1", "mnist/2"], episodes=100)
    write(tmp_path, ["bandit"], episodes=20_000)
    text = " ".join(call("score", f"[red]x={tmp_path}").split())
    catch = scores.by_experiment(tmp_path).set_index("experiment").score.catch
    for part in [
        f"catch {catch:.3f}*",
        "[red]x: PARTIAL sweep, 24 of 468 ids, 1 seed; 22 runs finished, 2 stopped short",
        "catch/1-4, catch/6-19.",
        "setting): mnist/1-2.",
        "do not count): bandit.",
        "Too short for a score: mnist/1-2.",
    ]:
        assert part in text


def test_csv_and_json_hold_the_frames_and_no_formula(tmp_path, write, call):
    folder = write(tmp_path / "=1+1")
    expected = scores.by_experiment(folder)
    table = pd.read_csv(io.StringIO(call("score", folder, "--format=csv")))
    pd.testing.assert_frame_equal(table, expected.assign(agent="'=1+1"))
    assert len(call("score", folder, "--format=csv", "--by=run").splitlines()) == 469
    parts = json.loads(call("score", "--format=json", folder))
    assert parts["by_experiment"][0]["agent"] == "=1+1"
    assert [row["score"] for row in parts["by_experiment"][:3]] == [None, None, expected.score[2]]


@pytest.mark.wide
def test_compare_and_report(tmp_path, write, call, monkeypatch):
    write(tmp_path / "good", skill=(0.7, 0.9))
    write(tmp_path / "bad", skill=(0.1, 0.3), seed=1)
    monkeypatch.chdir(tmp_path)
    text = " ".join(call("compare", "good", "bad", "--prob=0.9").split())
    assert "good scores higher than bad on 20 of 468 ids" in text
    assert "90% interval" in text
    table = pd.read_csv(io.StringIO(call("compare", "good", "bad", "--format=csv", "--seed=3")))
    expected = comparison.compare(["good", "bad"], seed=3)
    assert table.effect.tolist() == pytest.approx(expected.effects.effect.tolist())
    parts = json.loads(call("compare", "good", "bad", "--format=json", "--seed=3"))
    assert parts["sentences"] == expected.sentences
    call("report", "good", "bad")
    assert "good scores higher than bad" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["score", "compare", "report"])
def test_failures_are_one_message(tmp_path, call, command):
    assert "--[no]skip_bad" in call(command, "--help")
    for arguments, message in [([], "at least one folder"), ([tmp_path], "holds no bsuite logs")]:
        with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
            call(command, *arguments)


@pytest.mark.parametrize("episodes", [100, None])
def test_a_run_that_failed_is_called_so(write, tmp_path, capsys, episodes):
    failure = {"status": "failed", "error": "The loss is NaN."}
    write(write(tmp_path, record={}), ["catch/3"], episodes=episodes, record=failure)
    main(["score", str(tmp_path)])
    shown = capsys.readouterr().out
    assert "Failed: catch/3." in shown
    assert "catch/3 failed with: The loss is NaN." in shown
    assert "Short" not in shown
    (row,) = scores.by_experiment(tmp_path).query("experiment == 'catch'").itertuples()
    assert (row.runs_failed, row.runs_short, row.finished) == (1, 0, False)


def test_a_report_that_cannot_be_written_leaves_the_earlier_one(write, tmp_path):
    resource = pytest.importorskip("resource")
    (page := tmp_path / "report.html").write_text("earlier")
    folder, limits = (
        write(tmp_path / "logs", ["bandit/0"]),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"Cannot write .*report\.html: File too large"):
            main(["report", str(folder), f"--out={page}"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert page.read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "logs"}


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_that_lacks_a_symbol_is_no_failure(write, tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(content := io.BytesIO(), encoding))
    main(["list"])
    main(["score", f"TD(λ)={write(tmp_path)}"])
    sys.stdout.flush()
    assert b"--agent=generalist" in content.getvalue()
    assert rb"TD(\u03bb)" in content.getvalue()
