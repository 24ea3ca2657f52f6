import base64
import html
import io
import re
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pytest

from bsuite_zoo.analysis import logs, plots, report, scores

NASTY = r'_<script>alert("x")</script> $\bad{$ & 50%'


def drawn(figure):
    return [line for line in figure.axes[0].lines if len(line.get_xdata())]


@pytest.mark.wide
def test_the_page_stands_alone_and_labels_stay_text(tmp_path, write):
    folders = {
        NASTY: write(tmp_path / "a", ["catch"], record={"hyperparameters": {"<i>": "<b>"}}),
        "other": write(tmp_path / "b", ["deep_sea/0"], episodes=50),
    }
    out, figures = tmp_path / "new" / "page.html", tmp_path / "figures"
    with pytest.warns(UserWarning, match="nothing to pair"):
        page = report.write(folders, out, figures=figures, published=True).read_text("utf-8")

    assert not re.search("<script|<i>|url\\(|@import", page)
    assert NASTY in html.unescape(page)
    assert all(re.match("data:|#", link) for link in re.findall('(?:src|href)="([^"]*)', page))
    for text in ("PARTIAL sweep, 20 of 468", "Published, not rerun", "Hafner", "nothing to pair"):
        assert text in page
    assert f"{scores.by_experiment(folders).score.dropna().iloc[0]:.3f}" in page
    pictures = [base64.b64decode(data) for data in re.findall('base64,([^"]+)', page)]
    assert all(NASTY in "".join(ElementTree.fromstring(svg).itertext()) for svg in pictures[:3])

    names = ["experiments"]
    names += [
        f"{name}_{kind}" for name in ("catch", "deep_sea") for kind in ("learning", "scaling")
    ]
    assert len(pictures) == len(names)
    for name in ["radar", *names]:
        assert (figures / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (figures / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("count", [2, pytest.param(23, marks=pytest.mark.wide)])
def test_the_page_fits_what_was_run(tmp_path, write, count):
    first_ids = [f"{name}/0" for name in scores.published().experiment.unique()[:count]]
    folder = write(tmp_path / "logs", first_ids, episodes=100, record={})
    page = report.write(folder, tmp_path / "page.html").read_text("utf-8")
    assert page.count("<section") == page.count('<th scope="row"><a href') == count
    assert f"all {count} runs finished on a shorter budget" in html.unescape(page)
    assert ("memory size" in page, ">task mean<" in page, 'class="warning"' in page) == (
        count > 2,
    ) * 3


def test_a_label_is_no_tex_even_if_the_user_turns_tex_on(tmp_path, write):
    with mpl.rc_context({"text.usetex": True}):
        figure = plots.scaling({NASTY: write(tmp_path)}, "catch")
    (label,) = figure.legends[0].get_texts()
    assert (label.get_text(), label.get_usetex(), label.get_parse_math()) == (NASTY, False, False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("episodes", [1, None])
def test_each_kind_of_plot_draws(tmp_path, write, episodes):
    names = ["cartpole_swingup", "discounting_chain", "memory_size", "deep_sea_stochastic"]
    loaded = logs.load(write(tmp_path, [*names, "mnist_scale"], episodes=episodes))
    for name in [*names, "mnist_scale"]:
        figure = plots.scaling(loaded, name)
        figure.savefig(io.BytesIO(), format="svg")
        assert drawn(figure)
    assert plots.learning_curve(loaded, "memory_size")._repr_png_().startswith(b"\x89PNG")


def test_plots_show_the_numbers_of_the_logs(tmp_path):
    (tmp_path / "bsuite_id_-_catch_noise-19.csv").write_text("episode,total_regret\n10,15\n20,20\n")
    curve = drawn(plots.learning_curve(tmp_path, "catch_noise"))[0]
    assert curve.get_xydata().tolist() == [[10, 1.5], [14, 0.5], [20, 0.5]]
    (point,) = drawn(plots.scaling(tmp_path, "catch_noise"))
    np.testing.assert_allclose(point.get_xydata(), [[10, 1 - 1 / 1.6]])
    radar = plots.radar(tmp_path)
    spokes = [label.get_text() for label in radar.axes[0].get_xticklabels()]
    assert drawn(radar)[0].get_ydata()[spokes.index("noise")] == pytest.approx(1 - 1 / 1.6)
    assert np.isnan(drawn(radar)[0].get_ydata()[spokes.index("memory")])

    (tmp_path / "bsuite_id_-_deep_sea-1.csv").write_text("episode,total_bad_episodes\n9,9\n20,9\n")
    dithering, solved = drawn(plots.scaling(tmp_path, "deep_sea"))
    assert [12, 4096] in dithering.get_xydata().tolist()
    assert solved.get_xydata().tolist() == [[12, 20]]


def test_bad_arguments_are_refused_before_any_work(tmp_path, write):
    log = write(tmp_path, ["catch/0"]) / "bsuite_id_-_catch-0.csv"
    with pytest.raises(ValueError, match="is an HTML file"):
        report.write(tmp_path, log)
    with pytest.raises(OSError, match="Cannot make the folder"):
        report.write(tmp_path, tmp_path / "a.html", figures=log)
    with pytest.raises(ValueError, match="Unknown experiment 'cach'"):
        plots.scaling(tmp_path, "cach")
    with pytest.raises(ValueError, match="no run of bandit"):
        plots.learning_curve(tmp_path, "bandit")
