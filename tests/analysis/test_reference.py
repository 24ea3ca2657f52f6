import json
import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

from bsuite_zoo.agents import AGENTS, find
from bsuite_zoo.analysis import discovery, estimates, logs, scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep
from bsuite_zoo.formats import reference_results

ROOT = Path(__file__).parents[2]
every_agent = pytest.mark.parametrize("agent", discovery.reference_agents())


def test_every_agent_that_takes_bsuites_actions_has_results():
    assert set(AGENTS) - set(discovery.reference_agents()) == {"sac", "safe_sac"}


@every_agent
def test_a_file_holds_what_it_says_and_is_of_todays_agent(agent):
    loaded, about = logs.load(f"ref:{agent}"), discovery.read_reference(agent)[0]
    seeds = about.get("seeds", 1)
    assert loaded.warnings == []
    assert about["format"] == "bsuite-zoo reference"
    assert set(scores.by_seed(loaded).seed) == set(range(seeds))
    assert about["partial"] or scores.by_experiment(loaded).finished.all()
    folder = "int8/seed_{}" if seeds > 1 else "int8"
    names = {f"{folder.format(run.seed)}/{run.bsuite_id}" for run in loaded.rows()}
    assert names == {name for name in about["runs"] if name.startswith("int8")}
    assert not loaded.marks[f"ref:{agent}"].faults
    defaults = json.loads(json.dumps(find(agent).Algorithm(2).hyperparameters()))
    assert all(record["hyperparameters"] == defaults for record in loaded.runs.record)


@pytest.mark.parametrize(("name", "seeds"), [("ref:dqn", 1), ("ref:generalist_v2", 2)])
def test_scores_as_the_unpacked_folder_does(name, seeds, tmp_path):
    for path, content in discovery.reference_files(name).items():
        place = tmp_path / path.relative_to(name)
        place.parent.mkdir(exist_ok=True)
        place.write_bytes(content)
    ours, unpacked = (scores.by_experiment({"agent": place}) for place in (name, tmp_path))
    pd.testing.assert_frame_equal(ours, unpacked)
    bandit = ours.set_index("experiment").loc["bandit"]
    assert (bandit.seeds, bandit.low < bandit.high) == (seeds, seeds > 1)


def test_the_pixel_mode_changes_only_mnist_and_mixing_modes_gets_a_warning():
    with pytest.warns(UserWarning, match="pixel modes differ"):
        table = scores.by_experiment(["a=ref:dqn:int8", "b=ref:dqn"])
    table = table.pivot(index="experiment", columns="agent", values="score")
    assert list(table.index[table.a != table.b]) == ["mnist", "mnist_noise", "mnist_scale"]
    assert table.b.notna().all()
    assert table.loc["mnist"].round(2).tolist() == [0.21, 0.84]


def test_a_folder_of_that_name_wins_and_an_unknown_name_is_explained(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "ref:dqn", ["catch/0"])
    assert len(logs.load("ref:dqn").runs) == 1
    for name in ("ref:dnq", "ref:ppo:signed", "ref:", "mine=ref:../scores"):
        with pytest.raises(SystemExit, match=r"no reference results.*ref:dqn"):
            main(["score", name])


@pytest.mark.wide
def test_the_manuals_tables_are_those_of_the_files():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert "| catch_scale |" in page
    made = runpy.run_path(ROOT / "benchmarks/reference.py")["with_tables"](page)
    # An estimate is sampled, so another compiler may move its last digit.
    block = re.compile("<!-- estimates -->.*?<!-- end -->", re.DOTALL)
    assert block.sub("", made) == block.sub("", page)
    new, old = ([*map(float, re.findall(r"\d\.\d+", block.search(x)[0]))] for x in (made, page))
    assert new == pytest.approx(old, abs=0.015)


@pytest.mark.wide
@every_agent
def test_the_list_of_agents_gives_each_ones_score_or_else_its_estimate(agent):
    page = (ROOT / "docs/which-agent.md").read_text(encoding="utf-8")
    row = next(x for x in page.splitlines() if x.lstrip("| [").startswith(f"`{agent}`"))
    score, estimate = (cell.strip() for cell in row.split("|")[4:6])
    if discovery.read_reference(agent)[0]["partial"]:
        shown, other, value = estimate, score, estimates.by_tag(f"ref:{agent}").estimate[0]
    else:
        by_tag = scores.by_tag(f"ref:{agent}").set_index("tag")
        shown, other, value = score, estimate, by_tag.score["task_mean"]
    assert (float(shown), other) == (pytest.approx(value, abs=0.01 if estimate else 0.005), "")


@pytest.mark.wide
@every_agent
def test_the_manual_gives_a_cause_for_every_wide_gap_to_a_published_score(agent):
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    section = page.partition("## Where we fall short")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:3] for line in section.splitlines() if line.startswith("| ")]
    explained = " ".join(experiments for who, experiments in rows if who.strip() == f"`{agent}`")
    ours = scores.by_experiment(f"ref:{agent}").query("finished").set_index("experiment")
    gaps = (scores.published_table().reindex([agent]).loc[agent] - ours.score).dropna()
    assert [name for name in gaps.index[gaps > 0.10] if f"`{name}`" not in explained] == []


@pytest.mark.wide
def test_extending_a_file_keeps_its_runs_and_prefers_the_folders(tmp_path, in_process):
    script = runpy.run_path(ROOT / "benchmarks/reference.py")
    said, files = discovery.read_reference("random")
    script["train"]("random", tmp_path, "bandit/0", workers=1)
    own = script["read_times"](tmp_path)
    (log,) = tmp_path.glob("int8/*.csv")
    log.write_bytes(marked := log.read_bytes() + b"\n")
    script["unpack"]("random", tmp_path)
    about, packed = reference_results.unpack(script["pack"]("random", tmp_path))
    assert packed.keys() == files.keys()
    assert packed[f"int8/{log.name}"] == marked
    assert all(packed[name] == files[name] for name in files if "catch" in name)
    assert (about["runs"], about["partial"]) == (said["runs"] | own, False)


@pytest.mark.slow
@every_agent
def test_a_few_ids_still_agree(agent, tmp_path):
    """Another processor or kernel rounds differently, and then a run drifts as another seed would.

    So this compares the learning in the first episodes. Later, an agent may collapse by chance.
    """
    episodes = 1000
    stored = logs.load(f"ref:{agent}").to_frame().query("seed == 0")
    ids = sorted({"bandit/0", "bandit/1", "catch/0"} & set(stored.bsuite_id))
    sweep.run(ids, agent, num_episodes=episodes, save_path=tmp_path, progress=False)
    new, old = (
        list(rows[rows.episode == episodes].set_index("bsuite_id").total_regret[ids] / episodes)
        for rows in (logs.load(tmp_path).to_frame(), stored)
    )
    print(f"{agent}: regret per episode {new}, against {old}")
    assert new == pytest.approx(old, abs=0.05)


@pytest.mark.wide
def test_a_file_with_two_seeds_is_unchanged_by_unpacking_and_packing(tmp_path):
    script = runpy.run_path(ROOT / "benchmarks/reference.py")
    script["unpack"]("generalist_v2", tmp_path)
    repacked = reference_results.unpack(script["pack"]("generalist_v2", tmp_path))
    assert repacked == discovery.read_reference("generalist_v2")
