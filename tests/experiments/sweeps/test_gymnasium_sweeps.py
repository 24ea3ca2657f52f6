"""A user's own Gymnasium environment in a sweep."""

import functools
import json
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep

MODULE = """
import random
import gymnasium as gym
import numpy as np

OFFSET = np.random.random()
SHARED = np.random.default_rng()

def note(event):
    with open("events.txt", "a") as file:
        print(event, file=file)

class Noise(gym.Env):
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(9)

    def __init__(self, ends=True, bonus=0.0):
        self.ends, self.bonus = ends, bonus + np.random.random()
        self.legacy, self.new = np.random.RandomState(0), np.random.default_rng(0)
        self.plain = random.Random(0)
        note("made")

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        sources = np.random, random, self.legacy, self.new, self.plain, SHARED
        reward = sum(source.random() for source in sources) + self.action_space.sample()
        return 0, reward + self.bonus + OFFSET, self.ends, False, {}

    def close(self):
        note("closed")

class Curriculum(Noise):
    def __init__(self):
        super().__init__()
        self.level = 0

    def step(self, action):
        self.level += 1
        return 0, self.level, True, False, {}

gym.register("Curriculum-v0", Curriculum)
gym.register("Noise-v0", Noise)
gym.register("Endless-v0", Noise, kwargs={"ends": False})
gym.register("Broken-v0", Noise, kwargs={"bonus": float("nan")})
gym.register("Unmakeable-v0", Noise, kwargs={"size": 3})
"""
pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def _module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_env.py").write_text(MODULE)


def run(name="Noise-v0", agent="random", **options):
    options = {"num_episodes": 6, "save_path": "out", "progress": False} | options
    return sweep.run(f"gym:my_env:{name}", agent, **options)


def log(folder):
    (path,) = Path(folder).glob("*.csv")
    return path.read_text()


def events():
    return Path("events.txt").read_text().split()


def all_closed():
    return events() == ["made", "closed"] * (len(events()) // 2)


def interrupt(train, **options):
    """Stops a run after its third episode, of which it leaves a checkpoint."""

    def ctrl_c(row):
        if row["episode"] == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(callback=ctrl_c, checkpoint_seconds=0, **options)
    assert list(Path(options["save_path"]).glob(".checkpoints/*.npz"))


def resume(train, **options):
    """Checks that the run goes on from its checkpoint, and returns its row."""
    episodes = []
    runs = train(callback=lambda row: episodes.append(row["episode"]), **options)
    assert (runs.status.tolist(), episodes) == (["done"], [4, 5, 6])
    return runs


def test_any_generator_gives_the_same_bytes_with_checkpoints_or_a_break_and_all_is_closed():
    np.random.seed(1)
    random.seed(1)
    run(save_path="whole")
    assert (np.random.random(), random.random()) == (
        np.random.RandomState(1).random(),
        random.Random(1).random(),
    )
    made = events().count("made")
    run(save_path="often", checkpoint_seconds=0)
    assert events().count("made") == 2 * made
    interrupt(run, save_path="broken")
    resume(run, save_path="broken")
    run(save_path="other", seed=1)
    assert log("whole") == log("often") == log("broken") != log("other")
    assert all_closed()


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_outlasts_an_episode_is_not_lost_at_a_checkpoint():
    train = functools.partial(run, "Curriculum-v0")
    interrupt(train, save_path="out")
    assert resume(train, checkpoint_seconds=0).total_return.tolist() == [sum(range(7))]


@pytest.mark.parametrize(
    ("name", "agent"),
    [(name, "random") for name in ("CartPole-v1", "FrozenLake-v1", "Blackjack-v1")]
    + [pytest.param("Pendulum-v1", "actor_critic", marks=pytest.mark.wide)],
)
def test_gymnasiums_own_resume_to_the_same_bytes(name, agent):
    train = functools.partial(sweep.run, f"gym:{name}", agent, num_episodes=6, progress=False)
    train(save_path="whole")
    interrupt(train, save_path="broken")
    resume(train, save_path="broken")
    assert log("whole") == log("broken")


def test_two_modules_may_register_one_name():
    Path("other.py").write_text(MODULE.replace("0, reward + self.bonus + OFFSET", "0, -1"))
    options = {"num_episodes": 1, "seeds": 2, "progress": False}
    for folder in "ab":
        both = sweep.run(
            "gym:my_env:Noise-v0,gym:other:Noise-v0", "random", save_path=folder, **options
        )
        assert (both.total_return < 0).tolist() == [False, True] * 2


def test_a_bad_value_fails_the_command_without_a_traceback(capsys):
    with pytest.raises(SystemExit, match=r"At step 1 .*reward is nan"):
        main(["run", "--agent=random", "--env=gym:my_env:Broken-v0"])
    assert "Traceback" not in capsys.readouterr().err
    assert all_closed()


def test_what_cannot_be_made_or_played_is_refused_before_any_run():
    with pytest.raises(ValueError, match=r"Cannot make .*unexpected keyword argument 'size'"):
        run("Unmakeable-v0")
    with pytest.raises(ValueError, match="muzero"):
        run(agent="shooting")
    assert all_closed()
    assert not Path("out").exists()


def test_the_limit_on_an_episode_is_used_recorded_and_kept():
    with pytest.warns(UserWarning, match="not ended after 4 steps"):
        assert run("Endless-v0", max_episode_steps=4).steps.tolist() == [6 * 4]
    with pytest.raises(FileExistsError, match="max_episode_steps is 4 there and 5 here"):
        run("Endless-v0", max_episode_steps=5)
    with pytest.raises(ValueError, match="limits of their own"):
        sweep.run("catch/0", max_episode_steps=5)


def test_an_edited_environment_does_not_pass_for_the_old_one():
    run()
    Path("my_env.py").write_text(MODULE.replace("+ OFFSET", "- OFFSET"))
    before = log("out")
    with pytest.raises(FileExistsError, match="code of gym:my_env:Noise-v0 has changed"):
        run()
    assert log("out") == before
    run(overwrite=True)
    assert log("out") != before


def test_a_packages_entry_point_is_part_of_its_code():
    Path("mazes").mkdir()
    Path("mazes/__init__.py").write_text(
        "import gymnasium\ngymnasium.register('Maze-v0', 'mazes.envs:Noise')"
    )
    Path("mazes/envs.py").write_text(MODULE)
    train = functools.partial(sweep.run, "gym:mazes:Maze-v0", "random", num_episodes=1)
    assert [train().status.item() for _ in range(2)] == ["done", "skipped"]
    Path("mazes/envs.py").write_text(MODULE.replace("+ OFFSET", "- OFFSET"))
    with pytest.raises(FileExistsError, match="code of gym:mazes:Maze-v0 has changed"):
        train()


def test_its_memory_is_known_before_anything_is_built():
    with pytest.raises(MemoryError, match="does not fit in memory"):
        sweep.run("gym:FrozenLake-v1", hyperparameters={"replay_capacity": 2e9}, dry_run=True)


@pytest.mark.wide
def test_workers_make_one_from_the_script_or_from_the_current_folder():
    Path("elsewhere").mkdir()
    script = f"""{MODULE}
from bsuite_zoo.experiments import sweep
gym.register("ByName-v0", "__main__:Noise")
runs = sweep.run("gym:Noise-v0,gym:ByName,gym:my_env:Noise-v0", "random", num_episodes=3, workers=1)
assert runs.status.tolist() == ["done"] * 3, runs.error.tolist()
"""
    Path("elsewhere/script.py").write_text(script)
    subprocess.run([sys.executable, "elsewhere/script.py"], check=True)
    records = [json.loads(path.read_text()) for path in Path("runs").rglob("gym*.json")]
    assert [record["versions"]["gymnasium"] for record in records] == [gymnasium.__version__] * 3
