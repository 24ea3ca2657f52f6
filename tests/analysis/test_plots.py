import dataclasses
import io
import types
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bsuite_zoo.analysis import comparison, logs, plots

DIAGNOSED = next((Path(__file__).parents[1] / "fixtures").rglob("diagnostics/catch-*.csv"))


def write_regrets(folder, totals):
    """Each id has 10 steps an episode, and this regret after 20 episodes."""
    folder.mkdir(parents=True)
    for place, total in enumerate(totals):
        log = f"steps,episode,total_regret\n200,20,{total}\n"
        (folder / f"bsuite_id_-_catch-{place}.csv").write_text(log)


def band(figure, place=0):
    heights = figure.axes[0].collections[place].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max(), figure.legends[0].get_title().get_text()


def test_every_agent_gets_students_band_over_seeds(tmp_path):
    for agent in range(6):
        for seed, totals in enumerate([(18, 20), (20, 20), (20, 22)]):
            write_regrets(tmp_path / f"agent{agent}" / f"seed_{seed}", totals)
    # The seeds' means are 0.95, 1 and 1.05, of six runs in all.
    reach = 4.3027 * 0.05 / 3**0.5 * (1 + 2.5 / 6**0.5)
    *ends, note = band(plots.learning_curve(tmp_path, "catch"), place=5)
    assert ends == pytest.approx([1 - reach, 1 + reach], abs=1e-4)
    assert note == "Bands: 95% intervals for the mean over seeds"

    figure = plots.learning_curve(tmp_path, "catch/1", x="steps")
    (curve, *_) = (line for line in figure.axes[0].lines if len(line.get_xdata()))
    np.testing.assert_allclose(curve.get_xydata(), [[x, 62 / 60] for x in (100, 140, 200)])
    assert (figure.axes[0].get_title(), figure.axes[0].get_xlabel()) == ("catch/1", "steps")


def test_with_one_seed_the_band_is_over_ids_and_says_so(tmp_path):
    write_regrets(tmp_path / "a", (10, 30))
    *ends, note = band(plots.learning_curve(tmp_path, "catch"))
    assert ends == [0, 2]  # No episode of catch has less regret, or more.
    assert note.endswith("over ids")
    assert not plots.learning_curve(tmp_path, "catch/0").axes[0].collections


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, write):
    root = tmp_path_factory.mktemp("plots")
    for agent, seed in np.ndindex(2, 2):
        folder = write(root / f"a{agent}" / f"seed_{seed}", ["catch/0", "bandit/0"], seed=seed)
        (folder / "gym_-_A-v0.csv").write_text(f"steps,episode,total_return\n9,1,{seed}\n")
    loaded = logs.load(root)
    effect = {"agent": "a", "baseline": "b", "tag": "overall", "effect": 1, "low": 0, "high": 2}
    # Returns need no sampler.
    of_returns = comparison.compare(logs.Logs(loaded.runs.query("kind == 'other'"), []))
    trials = {"trial": [0, 1, 2], "rate": [0.1, 1, 2], "sizes": [(8,), (8, 8), (8,)]}
    trials |= {"status": ["finished", "pruned", "failed"], "value": [1, 0, np.nan]}
    search = {"rate": {"log": True}, "sizes": {"values": [(8,), (8, 8)]}}
    tuning = {"trials": pd.DataFrame(trials), "search": search, "measure": "score", "best_trial": 0}
    return dict.fromkeys(plots.__all__, (loaded,)) | {
        **dict.fromkeys(("learning_curve", "scaling"), (loaded, "catch")),
        "diagnostics": (DIAGNOSED.parents[1], "catch"),
        "forest": (dataclasses.replace(of_returns, effects=pd.DataFrame([effect])),),
        "tuning": (types.SimpleNamespace(**tuning),),
    }


@pytest.mark.parametrize("name", plots.__all__)
def test_each_plot_goes_into_the_given_axes_and_changes_no_setting(name, arguments):
    with mpl.rc_context({"pdf.fonttype": 3}):
        before, figure = mpl.rcParams.copy(), Figure(figsize=(9, 5))
        other, ours = figure.subplots(1, 2)
        assert getattr(plots, name)(*arguments[name], ax=ours) is figure
        figure.draw_without_rendering()
        assert mpl.rcParams.copy() == before
    assert (other.has_data(), figure.legends, [*figure.get_size_inches()]) == (False, [], [9, 5])
    assert all(axes.has_data() and axes.get_position().x0 > 0.5 for axes in figure.axes[1:])


def test_a_figure_of_our_own_saves_without_type_3_fonts(arguments):
    with mpl.rc_context({"pdf.fonttype": 3}):
        plots.profiles(*arguments["profiles"]).savefig(pdf := io.BytesIO(), format="pdf")
        assert mpl.rcParams["pdf.fonttype"] == 3
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()


def test_diagnostics_that_are_spaced_differently_are_lined_up_first(tmp_path, write):
    for seed, rows in enumerate(["1,10,1\n2,20,2\n3,30,3\n", "1,10,11\n3,30,13\n"]):
        folder = write(
            tmp_path / f"seed_{seed}", ["catch/0"], seed=seed, record={"diagnostics_version": 1}
        )
        (folder / "diagnostics").mkdir()
        (folder / "diagnostics" / "catch-0.csv").write_text(f"steps,episode,loss\n{rows}")
    medians = plots.diagnostics(tmp_path, "catch").axes[0].lines[0]
    assert medians.get_xydata().tolist() == [[10, 6], [20, 7], [30, 8]]


def test_several_panels_take_as_many_axes(arguments):
    panels = Figure().subplots(1, 3)
    plots.aggregates(*arguments["aggregates"], ax=panels[:2])
    assert [axes.get_title()[:5] for axes in panels] == ["inter", "optim", ""]
    with pytest.raises(ValueError, match="takes one Axes or 2, not 3"):
        plots.aggregates(*arguments["aggregates"], ax=panels)
    with pytest.raises(ValueError, match="ax must be matplotlib's Axes"):
        plots.profiles(*arguments["profiles"], ax=Figure())
