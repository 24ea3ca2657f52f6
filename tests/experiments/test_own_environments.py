"""A user's environment and network, from the command line to a table."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bsuite_zoo import agents
from bsuite_zoo.analysis import scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import compiled, episodes, experiment, sweep, trained
from bsuite_zoo.experiments.sweeps import pools

REAL_WORKERS = pools.Workers
EXAMPLE = Path(__file__).parents[2] / "examples" / "pure_catch.py"
IN_PYTHON = """
import random
import dm_env, numpy as np
from dm_env import specs

class Dice:
    def __init__(self, sides=6, remember=False):
        self.sides, self.generator, self.episodes = sides, np.random.default_rng(), 0
        self.history = [] if remember else None

    def observation_spec(self):
        return specs.Array((1,), float)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        self.episodes += 1
        return dm_env.restart(np.zeros(1))

    def step(self, action):
        reward = self.generator.integers(self.sides) + np.random.random() + random.random()
        if self.history is not None:
            self.history.append(reward)
            reward = len(self.history)
        return dm_env.termination(reward + self.episodes, np.zeros(1))

def make(**settings):
    return Dice(**settings)
"""
NETWORK = """
import haiku as hk
from bsuite_zoo import networks

def whole(observations, num_actions):
    return hk.nets.MLP([7, num_actions])(hk.Flatten()(observations))

@networks.Torso
def torso(observations):
    return hk.Linear(9)(hk.Flatten()(observations))
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "my_env.py")
    Path("dice.py").write_text(IN_PYTHON)
    Path("nets.py").write_text(NETWORK)


def run(environment, folder, agent="random", **more):
    done = sweep.run(
        environment, agent, save_path=folder, progress=False, **{"num_steps": 60} | more
    )
    assert done.error.isna().all()
    return done


def logs_in(folder):
    return {path.relative_to(folder): path.read_text() for path in Path(folder).rglob("*.csv")}


@pytest.mark.wide
def test_from_the_command_line_to_a_table_a_page_and_a_gif(capsys):
    common = ["--env=my_env.py", "--env_set", "columns=3", "--env_grid", "rows=4,5", "--seeds=2"]
    main(["run", "--agent=random,shooting", "--num_steps=2e2", *common])
    folder = "runs/sweep-my_env"
    record = json.loads(
        Path(folder, "random/seed_1/env_-_my_env-columns=3-rows=5.json").read_text()
    )
    assert (record["backend"], record["num_steps"], record["version"]) == ("compiled", 200, 4)
    capsys.readouterr()
    main(["score", folder, "--format=json"])
    table = pd.DataFrame(json.loads(capsys.readouterr().out)["by_environment"])
    assert table.environment.unique().tolist() == [f"my_env.py(columns=3,rows={n})" for n in (4, 5)]
    assert table.query("agent == 'shooting'").mean_return.min() > 0.8
    main(
        [
            "evaluate",
            f"{folder}/shooting",
            "--env_set",
            "rows=5",
            "--bsuite_id=my_env.py(columns=3,rows=5)",
        ]
    )
    assert re.search(r"shooting .* 2 +1\.00 *\n", capsys.readouterr().out)
    main(["watch", f"{folder}/random", "--bsuite_id=my_env.py(columns=3,rows=4)", "--out=x.gif"])
    assert "x.gif: 3 steps" in capsys.readouterr().out
    main(["report", folder])
    assert "shooting (privileged)" in Path("report.html").read_text()


@pytest.mark.wide
@pytest.mark.parametrize(
    ("environment", "options"),
    [
        ("my_env:Catch", {"perturb": "noise=0.1,rotate"}),
        ("dice.py", {}),
        ("my_env.py", {"backend": "dm_env", "perturb": "distractors=2"}),
        ("dice:make", {"perturb": "noise=1"}),
        (
            "gym:CartPole-v1",
            {"perturb": "noise=1", "env_set": {"sutton_barto_reward": True}},
        ),
        (
            "bsuite:catch",
            {"backend": "dm_env", "env_set": {"rows": 4}, "perturb": "noise=1"},
        ),
        ("catch_noise/0", {"backend": "dm_env", "perturb": "noise=1,rescale"}),
    ],
)
def test_resuming_recording_and_watching_change_no_byte(environment, options, tiny):
    options = options | {
        "hyperparameters": tiny("dqn", min_replay_size=8, batch_size=4),
        "seeds": 2,
    }
    run(environment, "whole", "dqn", **options)
    run(environment, "paused", "dqn", checkpoint_seconds=0, **options)
    watched = {"record_episodes": 2, "tensorboard": True, "callback": len, "evaluate_every": 30}
    last = run(environment, "watched", "dqn", **watched, **options).iloc[0]
    whole = logs_in("whole")
    assert whole == logs_in("paused")
    assert whole.items() < logs_in("watched").items()
    assert len(set(whole.values())) == 2
    recorded = episodes.load(next(Path(last.folder).glob("episodes/*")))
    assert len(recorded) == 2
    assert recorded[-1].rewards.sum() == pytest.approx(last.episode_return)


@pytest.mark.filterwarnings("ignore:dice.py varies", "error:The checkpoint")
def test_a_dm_env_keeps_what_it_remembers_across_checkpoints_and_a_resumption():
    options = {"env_set": {"remember": True}, "checkpoint_seconds": 0, "keep": "all"}
    assert run("dice.py", "out", **options).total_return.item() == 2 * sum(range(61))
    assert run("dice.py", "out", num_steps=90, **options).total_return.item() == 2 * sum(range(91))


@pytest.mark.wide
def test_objects_are_taken_and_told_apart_and_batched(walk):
    namespace = {"__name__": "__main__"}
    exec(EXAMPLE.read_text(), namespace)
    both = [namespace["Catch"](4, 3), namespace["Catch"](5, 3)]
    alone = run(both, "alone", seeds=2)
    assert alone.bsuite_id.unique().tolist() == [f"Catch(columns=3,rows={n})" for n in (4, 5)]
    run(both, "batched", seeds=2, vmap=True)
    assert logs_in("alone") == logs_in("batched")
    assert all('"batched"' in path.read_text() for path in Path("batched").rglob("env*.json"))
    with pytest.raises(ValueError, match="passed as an object"):
        trained.evaluate("alone")
    assert trained.evaluate("alone", 2, env=both[0], bsuite_id=alone.bsuite_id[0]).seeds.item() == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env=nothing.py"], "does not exist"),
        (["--env=my_env:Cach"], "nearest is 'Catch'"),
        (["--env=no_module:make"], "Cannot import"),
        (["--env=my_env.py", "--env_set", "row=3"], "nearest is 'rows'"),
        (["--env=dice.py", "--env_set", "side=3"], "Cannot make.*side"),
        (["--env=dice.py", "--backend=compiled"], "runs in Python"),
        (["--env=nets.py"], "Cannot make|not just one class"),
        (["--env_set", "rows=3"], "--env=bsuite:catch"),
        (["--num_steps=10", "--num_episodes=1"], "Drop one"),
        (["--num_steps=1e10"], "from 1 to 2e9"),
        (["--set", "network=nets:nothing"], "Unknown network in nets"),
        (["--bsuite_id=bandit/0", "--set", "network=cnn"], "needs images"),
    ],
)
def test_what_cannot_work_is_refused_before_any_file_is_made(flags, message):
    with pytest.raises(SystemExit, match=message):
        main(["run", *flags])
    assert not Path("runs").exists()


@pytest.mark.wide
def test_a_network_is_found_by_name_compiled_recorded_and_not_edited_in_silence():
    grid = {"grid": {"network": ["nets:whole", "nets.py:torso"]}}
    done = run("catch/0", "out", "dqn", **grid)
    for folder, width in zip(done.folder, (7, 9), strict=True):
        assert json.loads(next(Path(folder).glob("*.json")).read_text())["backend"] == "compiled"
        params = agents.load(Path(folder, "agents/catch-0")).params
        assert next(iter(params.values()))["w"].shape == (50, width)
    Path("nets.py").write_text(NETWORK.replace("[7,", "[8,"))
    with pytest.raises(FileExistsError, match="code of dqn has changed"):
        run("catch/0", "out", "dqn", **grid)


def test_a_perturbed_score_is_never_shown_as_official(capsys):
    main(
        [
            "run",
            "--agent=random",
            "--bsuite_id=bandit/0",
            "--num_episodes=9",
            "--perturb=rotate",
            "--perturb=noise=.5",
        ]
    )
    Path("runs/random-noise=0.5-rotate").rename("plain")
    assert set(scores.by_experiment("plain").perturbation) == {"noise=0.5,rotate"}
    main(["score", "plain"])
    main(["report", "plain"])
    for text in capsys.readouterr().out, Path("report.html").read_text():
        assert "plain (perturbed: noise=0.5,rotate)" in text.replace("<wbr>", "")
        assert "NOT official" in text
    another = ["run", "--agent=random", "--bsuite_id=bandit/1", "--save_path=plain"]
    with pytest.raises(SystemExit, match="perturbation is"):
        main([*another, "--perturb=none"])


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("deep_sea/0", "compiled"),
        ("catch/1", "dm_env"),
        pytest.param("my_env.py", "compiled", marks=pytest.mark.wide),
    ],
)
def test_build_gives_the_very_run_of_the_command_line(name, backend, tiny):
    options = {"hyperparameters": tiny("dqn"), "seed": 3, "backend": backend}
    run(name, "out", "dqn", num_steps=None, num_episodes=30, **options)
    agent, environment = sweep.build(name, "dqn", **options)
    log = (compiled if backend == "compiled" else experiment).run(agent, environment, 30)
    assert [log.to_csv(index=False, lineterminator="\n")] == list(logs_in("out").values())
    kept, seen = agents.load(next(Path("out/agents").iterdir())), environment.reset().observation
    np.testing.assert_allclose(kept.q_values(seen), agent.q_values(seen), atol=1e-6)
    np.testing.assert_allclose(
        agent.apply(agent.params, seen[None])["q_values"][0], agent.q_values(seen), atol=1e-6
    )


@pytest.mark.wide
def test_real_workers_and_dask_need_no_copy_of_the_environment_or_the_network(monkeypatch):
    import distributed

    options = {"hyperparameters": {"network": "nets:torso", "min_replay_size": 8}, "seeds": 2}
    run("my_env:Catch", "here", "dqn", **options)
    monkeypatch.setattr(pools, "Workers", REAL_WORKERS)
    run("my_env:Catch", "workers", "dqn", workers=2, **options)
    Path("elsewhere").mkdir()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with contextlib.ExitStack() as stack:
        with contextlib.chdir("elsewhere"):
            cluster = stack.enter_context(distributed.LocalCluster(1, **local))
        run("my_env:Catch", "dask", "dqn", scheduler=cluster.scheduler_address, **options)
    assert logs_in("here") == logs_in("workers") == logs_in("dask")


def test_an_edited_environment_is_not_spliced_onto_the_earlier_one():
    run("my_env.py", "out", keep="all")
    Path("my_env.py").write_text(EXAMPLE.read_text().replace("1.0, -1.0", "5.0, -5.0"))
    with pytest.raises(FileExistsError, match=r"code of my_env\.py has changed"):
        run("my_env.py", "out", num_steps=120)


def test_a_helpers_generator_is_seeded_and_evaluation_keeps_the_settings():
    helper = (
        "class Cup:\n    def __init__(self):\n        self.generator = np.random.default_rng(0)\n"
    )
    text = IN_PYTHON.replace(
        "self.generator.integers(self.sides) + np.random.random() + random.random()",
        "self.cup.generator.random() * self.sides",
    )
    Path("dice.py").write_text(
        text.replace(
            "        self.history = []", "        self.cup = Cup()\n        self.history = []"
        )
        + helper
    )
    done = run("dice.py", "out", env_set={"sides": 100}, seeds=2, num_steps=4)
    played = trained.evaluate("out", 4, env=Path("dice.py").absolute(), by="run")
    assert set(played.environment) == {"dice.py(sides=100)"}
    assert len({*np.round([*done.total_return / 4, *played.mean_return], 6)}) == 4


def test_objects_that_differ_in_an_array_or_a_tuple_have_different_names(walk):
    class Paying(walk):
        def __init__(self, pay):
            self.pay, self.second = pay, {}

    pays = (0, 1), (0, 2), np.arange(2000), np.arange(2000) % 1999
    assert sweep.run(list(map(Paying, pays)), "random", dry_run=True).bsuite_id.nunique() == 4
