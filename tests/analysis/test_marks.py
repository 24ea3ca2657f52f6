"""What is partial, superseded or on int8 pixels says so wherever it is shown."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.text import Text

from bsuite_zoo.analysis import comparison, logs, plots, report, tables
from bsuite_zoo.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:The MNIST pixel modes differ")

DIAGNOSED = next((Path(__file__).parents[1] / "fixtures").rglob("diagnostics/catch-*.csv"))
UNSIGNED = {"mnist": {"pixels": "unsigned"}}
LONG = "a_name_that_is_far_too_long_for_any_legend_to_show_in_full_" * 2


def words(figure):
    figure.draw_without_rendering()
    return " ".join(" ".join(x.get_text() for x in figure.findobj(Text)).split())


@pytest.fixture(scope="module")
def study(tmp_path_factory, write):
    """`whole` has nothing to mark. bsuite wrote the logs of `theirs`."""
    root = tmp_path_factory.mktemp("marks")
    write(root / "whole", "SWEEP", record=UNSIGNED)
    write(root / "theirs", ["catch", "mnist"], seed=1)
    write(root / "old", ["catch/0", "mnist/0"], record=UNSIGNED | {"agent": "ppo"})
    return root


@pytest.mark.parametrize(
    "name", ["radar", "aggregates", "improvement", "profiles", "learning_curve", "scaling"]
)
def test_figures_of_scores(study, name):
    loaded = logs.load({LONG: study / "old", "whole": study / "whole", "theirs": study / "theirs"})
    experiment = ["catch"] * (name in ("learning_curve", "scaling"))
    text = words(getattr(plots, name)(loaded, *experiment))
    assert "(superseded, partial)" in text
    assert "theirs (int8 pixels" in text
    assert "whole (" not in text


def test_the_figure_of_experiments(study):
    text = words(plots.experiments(study))
    assert all(x in text for x in ("old (superseded)", "theirs (int8 pixels)", "hollow: partial"))


def test_figures_of_returns_and_diagnostics(tmp_path):
    root = shutil.copytree(DIAGNOSED.parents[1], tmp_path / "a")
    assert "partial)" in words(plots.diagnostics(root, "catch"))
    for seed, episodes in enumerate([1, 2]):
        (folder := tmp_path / "b" / f"seed_{seed}").mkdir(parents=True)
        (folder / "gym_-_A-v0.csv").write_text(f"steps,episode,total_return\n9,{episodes},1\n")
    assert "b (partial)" in words(plots.returns(tmp_path / "b"))


def test_score(study, capsys):
    main(["score", str(study)])
    text = " ".join(capsys.readouterr().out.split())
    assert "old (superseded) theirs (int8 pixels) whole " in text
    assert "ppo has been corrected since" in text
    main(["score", str(study), "--format=csv"])
    rows = pd.read_csv(io.StringIO(capsys.readouterr().out)).groupby("agent").first()
    assert rows.superseded.to_dict() == {"old": True, "theirs": False, "whole": False}
    assert rows.mnist_pixels.tolist() == ["unsigned", "int8", "unsigned"]


def test_a_reader_gets_words_and_a_program_gets_names(study, capsys):
    loaded = logs.load(study / "whole")
    figures = plots.experiments(loaded), plots.scaling(loaded, "memory_len")
    for text in (tables.latex(loaded), tables.markdown(loaded), *map(words, figures)):
        assert "memory length" in text
        assert "_" not in text
    assert all(x in tables.latex(loaded) for x in ("task mean &", "credit assignment &"))
    main(["score", str(study / "whole"), "--format=csv", "--by=tag"])
    assert ",credit_assignment," in capsys.readouterr().out


def test_todays_revision_is_not_marked_and_two_are_scored_apart(tmp_path, write):
    write(tmp_path, ["catch/0"], record={"agent": "ppo", "revision": 99})
    assert "superseded" not in tables.markdown(tmp_path).lower()
    write(tmp_path, ["catch/1"], record={"agent": "ppo"})
    with pytest.warns(UserWarning, match="scored apart: revision=99; revision=1"):
        text = tables.markdown(tmp_path).replace("\\", "")
    assert "[revision=1] (superseded)" in text
    assert "[revision=99] (superseded)" not in text


@pytest.mark.parametrize("other", [{}, {"revision": 99}, {"mnist": {"pixels": "int8"}}])
def test_a_hyperparameter_gets_no_credit_for_a_revision_or_for_pixels(tmp_path, write, other):
    for rate, changes in enumerate([{}, other]):
        record = UNSIGNED | {"agent": "ppo", "hyperparameters": {"rate": rate}} | changes
        write(tmp_path / str(rate), ["mnist/0"], record=record)
    assert len([*comparison.changes(logs.load(tmp_path), ["0", "1"])]) == (0 if other else 1)


@pytest.mark.wide
@pytest.mark.filterwarnings("ignore:The intervals may be wrong")
def test_compare_and_report(study, tmp_path):
    loaded = logs.load([study / "old", study / "theirs"])
    result = comparison.compare(loaded, chains=1, draws=50, warmup=50)
    page = report.write(loaded, tmp_path / "page.html", compare=result).read_text()
    for text in (str(result), tables.latex(result), page):
        assert all(x in text for x in ("old (superseded)", "theirs (int8 pixels)"))
    assert "old (superseded, partial) minus theirs (int8" in words(plots.forest(result))
    row = result.effects.iloc[0]
    assert (row.superseded, row.baseline_mnist_pixels) == (True, "int8")
    assert -1 <= result.effects.low.min() < result.effects.high.max() <= 1
