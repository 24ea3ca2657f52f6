"""What the user built from Gymnasium's wrappers is what is played, and reported."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from bsuite_zoo import environments
from bsuite_zoo.agents import random
from bsuite_zoo.analysis import logs
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import episodes, experiment, sweep, trained


class Film(gymnasium.Env):
    """Pays 1, 2, 3 and 4, and ends. An entry shows 100 times the step, plus its own place."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape=(3, 5)):
        self.observation_space = spaces.Box(0, 500, shape, np.int32)
        self.places = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.places.copy(), {}

    def step(self, action):
        self.t += 1
        return self.places + 100 * self.t, float(self.t), self.t == 4, False, {}


def after_two_steps(given):
    environment = environments.from_gymnasium(given)
    environment.reset()
    seen = [environment.step(0) for _ in range(2)][-1].observation
    return seen, environment.observation_spec()


@pytest.mark.parametrize(
    ("shape", "pixel"),
    [
        ((3, 5), [7, 107, 207]),
        ((3, 5, 1), [7, 107, 207]),
        ((3, 5, 2), [14, 15, 114, 115, 214, 215]),
    ],
)
def test_stacked_frames_are_channels_with_the_oldest_first(shape, pixel):
    seen, spec = after_two_steps(wrappers.FrameStackObservation(Film(shape), 3))
    assert (seen.shape, seen[1, 2].tolist()) == ((3, 5, len(pixel)), pixel)
    spec.validate(seen)


def test_frames_are_found_within_parts_and_under_other_wrappers():
    timed = wrappers.TimeAwareObservation(wrappers.TimeLimit(Film(), 9), flatten=False)
    seen, _ = after_two_steps(wrappers.ClipReward(wrappers.FrameStackObservation(timed, 2), 0, 1))
    assert (seen["obs"][1, 2].tolist(), seen["time"].tolist()) == ([107, 207], [[1], [2]])
    twice = wrappers.FrameStackObservation(wrappers.FrameStackObservation(Film(), 2), 2)
    assert after_two_steps(twice)[0][1, 2].tolist() == [7, 107, 107, 207]


def test_what_is_no_stack_of_images_is_left_as_it_is():
    stack = wrappers.FrameStackObservation(Film(), 2)
    for given, shape in [
        (Film((2, 3, 5)), (2, 3, 5)),
        (wrappers.FrameStackObservation(Film((5,)), 2), (2, 5)),
        (wrappers.FlattenObservation(stack), (30,)),
        (wrappers.ReshapeObservation(stack, (6, 5)), (6, 5)),
    ]:
        assert after_two_steps(given)[0].shape == shape


class Lives(gymnasium.Wrapper):
    """Ends an episode after two steps, though the game goes on."""

    over = True

    def reset(self, **keywords):
        return self.env.reset(**keywords) if self.over else (self.seen, {})

    def step(self, action):
        self.seen, reward, self.over, _, info = self.env.step(action)
        return self.seen, reward, self.unwrapped.t % 2 == 0, False, info


class Trial(gymnasium.Wrapper):
    """Joins two episodes into one."""

    def reset(self, **keywords):
        self.is_second = False
        return self.env.reset(**keywords)

    def step(self, action):
        seen, reward, ends, _, info = self.env.step(action)
        if ends and not self.is_second:
            (seen, info), self.is_second, ends = self.env.reset(), True, False
        return seen, reward, ends, False, info


def clipped(outer=lambda same: same):
    return outer(wrappers.ClipReward(wrappers.RecordEpisodeStatistics(Film()), 0, 1))


@pytest.mark.parametrize(
    ("outer", "expected"),
    [
        (lambda same: same, [10, 10, 10]),
        (wrappers.NormalizeReward, [10, 10, 10]),
        (lambda inner: wrappers.RecordEpisodeStatistics(inner, stats_key="own"), [10, 10, 10]),
        (lambda inner: wrappers.TimeLimit(inner, 3), [6, 6, 6]),
        (Lives, [3, 7, 3]),
        (Trial, [20, 20, 20]),
    ],
)
def test_the_return_is_the_environments_own(outer, expected):
    def make():
        return environments.from_gymnasium(clipped(outer))

    agent = random.default_agent(make().observation_spec(), make().action_spec())
    log = experiment.run(agent, make(), 3)
    assert (log.episode_return.tolist(), log.total_return.max()) == (expected, sum(expected))
    assert agent.evaluate(environments.perturbed(make(), noise=1), 3).tolist() == expected
    assert [x.episode_return for x in episodes.evaluate(agent, make(), 3)] == expected


@pytest.mark.usefixtures("in_process")
def test_a_sweep_reports_own_returns_and_its_agent_gets_the_wrappers_rewards(tmp_path):
    wishes = {"record_episodes": 1, "evaluate_every": 2, "save_path": tmp_path, "progress": False}
    assert sweep.run(clipped, "random", num_episodes=2, **wishes).total_return.item() == 20
    assert logs.load(tmp_path).evaluations().greedy_return.item() == 10
    assert trained.evaluate(tmp_path, 2, env=clipped).mean_return.item() == 10
    (episode,) = episodes.load(next(tmp_path.glob("episodes/*")))
    assert (episode.rewards.tolist(), episode.episode_return) == ([1, 1, 1, 1], 10)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("limit", [50, 300])
def test_the_setting_max_episode_steps_replaces_the_registered_limit(limit, tmp_path):
    options = {"env_set": {"max_episode_steps": limit}, "save_path": tmp_path, "progress": False}
    assert sweep.run("gym:MountainCar-v0", "random", num_episodes=1, **options).steps[0] == limit
    assert trained.evaluate(tmp_path, 1).mean_return.item() == -limit
    with pytest.raises(ValueError, match="max_episode_steps must be"):
        trained.evaluate(tmp_path, 1, env_set={"max_episode_steps": 0})


@pytest.mark.filterwarnings("ignore:An episode had not ended")
def test_watch_says_when_it_shows_only_the_start(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "car.py").write_text(
        "import gymnasium\n"
        "def make():\n"
        "    car = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make('MountainCar-v0'))\n"
        "    screen = gymnasium.spaces.Box(0, 1, (2, 2))\n"
        "    shown = gymnasium.wrappers.TransformObservation(car, lambda _: screen.low, screen)\n"
        "    return gymnasium.wrappers.ClipReward(shown, 0, 1)\n"
    )
    main(["run", "--agent=random", "--env=car.py", "--num_episodes=1", "--save_path=out"])
    main(["watch", "out"])
    assert "200 steps, return -200\n" in capsys.readouterr().out
    monkeypatch.setattr(trained, "WATCHED_STEPS", 30)
    main(["watch", "out"])
    assert "the first 30 steps, with a return of -30 so far" in capsys.readouterr().out
