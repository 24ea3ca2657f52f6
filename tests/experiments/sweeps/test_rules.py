"""The five rules of a sweep, each in the ways in which a user would meet it."""

import importlib
import inspect
import json
import re
import sys
import textwrap
import types
import warnings
from concurrent.futures import Future
from pathlib import Path

import dm_env
import gymnasium
import numpy as np
import pandas as pd
import pytest
from dm_env import specs

from bsuite_zoo.analysis import returns, scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import study, sweep, trained, tune
from bsuite_zoo.experiments.sweeps import options, pools

# The agent pulls one lever, and the environment pays its number. So a return says what code ran.
LEVER = """
import jax.numpy as jnp
from bsuite_zoo.agents import random
{above}

class Lever(random.Algorithm):
    shift: float = 0.0

    def act(self, state, key, timestep):
        return jnp.int32({pulled} + self.shift), (), ()
"""
MACHINE = """
import dm_env
import numpy as np
from dm_env import specs
{above}

class Machine(dm_env.Environment):
    def __init__(self, bonus=None):
        self.bonus, self.games = bonus, 0
        {made}

    def observation_spec(self):
        return specs.Array((1,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(5)

    def reset(self):
        self.games += 1
        return dm_env.restart(np.zeros(1, np.float32))

    def step(self, action):
        return dm_env.termination(float({paid}), np.zeros(1, np.float32))
"""
# One that counts its games and takes no seed cannot be told from one that ignores it.
pytestmark = pytest.mark.filterwarnings("ignore:.*but not with the seed")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(text))
    return path


def lever(pulled, path="lever.py", above=""):
    return write(path, LEVER.format(pulled=pulled, above=textwrap.dedent(above)))


def machine(paid="action", path="machine.py", above="", made=""):
    return write(path, MACHINE.format(paid=paid, above=textwrap.dedent(above), made=made))


def run(environment, agent="random", **keywords):
    keywords = {"num_episodes": 4, "save_path": "out", "progress": False} | keywords
    return sweep.run(environment, agent, **keywords)


def interrupt(environment, agent="random", at=3, **keywords):
    def callback(row):
        if row["episode"] >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(environment, agent, callback=callback, checkpoint_seconds=0, **keywords)


def contents(folder="out", pattern="*"):
    found = (x for x in Path(folder).rglob(pattern) if x.is_file() and ".locks" not in x.parts)
    return {path.relative_to(folder): path.read_bytes() for path in found}


def paid(folder="out"):
    (log,) = Path(folder).glob("*_-_*.csv")
    return pd.read_csv(log).episode_return.tolist()


def mean_returns(table, by="agent"):
    return dict(zip(table[by], table.mean_return, strict=True))


@pytest.mark.usefixtures("in_process")
class TestARunIsItsConfig:
    @pytest.mark.parametrize(
        "more", [{}, {"seeds": 2}, {"seed": 1}, {"num_episodes": 8}], ids=lambda x: "".join(x)
    )
    def test_the_runs_of_an_edited_environment_are_not_skipped_pooled_or_extended(self, more):
        run(machine("1"))
        before = contents()
        with pytest.raises(FileExistsError, match=r"code of machine\.py has changed.*--save_path"):
            run(machine("2"), **more)
        assert contents() == before

    def test_a_comment_or_the_spelling_of_a_path_or_a_number_makes_no_other_run(self):
        run(machine(), lever(1), hyperparameters={"shift": 1.0})
        machine(above="# Pays by the lever."), lever("(1)")
        again = run("./machine.py", Path("lever.py").absolute(), hyperparameters={"shift": 1})
        assert again.status.tolist() == ["skipped"]

    @pytest.mark.parametrize(("first", "second"), [((1, 2), [1, 2]), ("a b", "a  b")])
    def test_a_setting_that_means_something_else_makes_another_run(self, first, second):
        file = machine(f"self.bonus == {first!r}")
        run(file, env_set={"bonus": first})
        try:
            assert run(file, env_set={"bonus": second}).total_return.tolist() == [0]
        except FileExistsError as error:
            refusal = str(error)
        else:
            refusal = None
        assert refusal is None or re.search(r"bonus is .+ there and .+ here", refusal)

    def test_evaluate_gives_an_environment_its_settings_with_their_types(self):
        bonus = {"corners": [(0, 0), (2, 2)], 7: "seven"}
        run(machine(f"self.bonus == {bonus!r}"), env_set={"bonus": bonus})
        assert paid() == [1] * 4
        assert trained.evaluate("out", 2).mean_return.tolist() == [1]

    def test_evaluate_plays_each_agent_with_its_own_code_wherever_that_lies(self):
        run(machine(), [lever(1, "one.py"), lever(3, "three.py")])
        for moved in ("one.py", "three.py"):
            Path(moved).rename(write(f"moved/{moved}", ""))
        with pytest.raises(ValueError, match=r"three\.py.*--agent"):
            trained.evaluate("out", 2, agent="moved/one.py")
        found = trained.evaluate("out", 2, agent=["moved/three.py", "moved/one.py"])
        assert mean_returns(found) == {"one": 1, "three": 3}

    def test_evaluate_refuses_edited_code_and_names_the_way_out(self):
        run(machine(), lever(1))
        lever(2)
        with pytest.raises(ValueError, match=r"code of lever\.py is not that.*--agent"):
            trained.evaluate("out", 2)
        lever(1), machine("10 * action")
        with pytest.raises(ValueError, match=r"code of machine\.py has changed.*--env"):
            trained.evaluate("out", 2)
        assert trained.evaluate("out", 2, env="machine.py").mean_return.tolist() == [10]

    @staticmethod
    def paper(**agents):
        tables = (f'[[agents]]\nlabel = "{k}"\nagent = "{x}"\n' for k, x in agents.items())
        top = f'env = "{machine()}"\nnum_episodes = 4\nsave_path = "out"\n'
        return write("paper.toml", top + "".join(tables))

    def test_edited_code_under_a_new_label_runs_beside_the_old(self):
        study.run(self.paper(first=lever(1)))
        before = contents()
        assert study.run(self.paper(second=lever(2))).status.tolist() == ["done"]
        assert contents().items() > before.items()
        assert mean_returns(returns.by_run("out")) == {"first": 1, "second": 2}

    def test_overwriting_one_label_spares_another_whose_file_has_the_same_name(self):
        old, new = lever(1, "old/lever.py"), lever(2, "new/lever.py")
        study.run(self.paper(old=old))
        study.run(self.paper(old=old, new=new), agent="new", overwrite=True)
        assert mean_returns(returns.by_run("out")) == {"old": 1, "new": 2}

    def test_labels_that_are_swapped_follow_their_agents(self):
        one, two = lever(1, "one.py"), lever(2, "two.py")
        study.run(self.paper(left=one, right=two))
        before = contents(pattern="*.csv")
        assert set(study.run(self.paper(left=two, right=one)).status) == {"skipped"}
        assert contents(pattern="*.csv") == before
        assert mean_returns(returns.by_run("out")) == {"left": 2, "right": 1}

    @pytest.mark.parametrize("start", ["./", "sub/../", "{}/"], ids=["dot", "detour", "absolute"])
    def test_a_study_keeps_the_settings_of_a_file_however_it_is_spelled(self, start, tmp_path):
        machine("action + self.bonus"), lever(1), Path("sub").mkdir()
        text = """
            agents = [{ agent = "lever.py", set = { shift = 2 } }]
            environments = [{ env = "machine.py", env_set = { bonus = 10 }, num_episodes = 3 }]
        """
        start = start.format(tmp_path)
        done = study.run(
            write("paper.toml", text), agent=f"{start}lever.py", env=f"{start}machine.py"
        )
        assert done.total_return.tolist() == [3 * 13]

    def test_seeds_of_other_settings_in_one_folder_are_scored_apart(self):
        for seed, shift in enumerate([0, 0, 2]):
            run(machine(), lever(1), hyperparameters={"shift": shift}, seed=seed, save_path="one")
            Path("one").rename(Path(write("out/notes.txt", "")).with_name(f"seed_{seed}"))
        with pytest.warns(UserWarning, match="scored apart") as caught:
            table = returns.by_environment("out")
        assert len(caught) == 1
        assert mean_returns(table) == {"out [shift=0.0]": 1, "out [shift=2.0]": 3}
        assert table.seeds.tolist() == [2, 1]

    def test_seeds_on_two_versions_of_an_environment_are_scored_apart(self):
        for seed in (0, 1):
            run(machine(seed), seed=seed, save_path="one")
            Path("one").rename(Path(write("out/notes.txt", "")).with_name(f"seed_{seed}"))
        with pytest.warns(UserWarning, match="scored apart"):
            table = returns.by_environment("out")
        assert sorted(table.mean_return) == [0, 1]
        assert table.environment.str.fullmatch(r"machine\.py \[code=\w{8}\]").all()

    def test_revisions_are_scored_apart(self):
        run("bandit/0", seeds=2)
        (path,) = Path("out").rglob("seed_1/*.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | {"revision": 2}))
        with pytest.warns(UserWarning, match="scored apart"):
            table = scores.by_experiment("out").query("experiment == 'bandit'")
        assert table.agent.tolist() == ["random [revision=1]", "random [revision=2]"]


class Losing(pools.Here):
    """Loses its worker at the calls with these numbers."""

    def __init__(self, losses):
        super().__init__()
        self.losses, self.calls = losses, 0

    def submit(self, *call):
        self.calls += 1
        if self.calls not in self.losses:
            return super().submit(*call)
        (lost := Future()).set_exception(ChildProcessError("The worker died."))
        return lost


@pytest.mark.usefixtures("in_process")
class TestNothingFinishedIsLost:
    @pytest.mark.parametrize(
        "more", [{"num_episodes": 9}, {"overwrite": True}], ids=["longer", "overwrite"]
    )
    def test_a_finished_run_stays_until_its_replacement_is_whole(self, more):
        run(machine("self.games"))
        before = contents()
        interrupt("machine.py", **more)
        assert contents().items() > before.items()
        assert returns.by_run("out")[["episodes", "status"]].values.tolist() == [[4, "finished"]]
        length = more.get("num_episodes", 4)
        assert run("machine.py", num_episodes=length).status.tolist() == ["done"]
        assert paid() == [*range(1, length + 1)]
        assert len(contents()) == len(before)

    def test_a_replacement_that_fails_leaves_the_finished_run(self):
        run(machine("1"))
        before = contents()
        with pytest.warns(UserWarning, match="1 of 1 runs failed"):
            run(machine("1 / (250 - self.games)"), num_episodes=300, overwrite=True)
        assert contents().items() >= before.items()

    def test_a_run_goes_on_after_its_worker_is_lost(self, monkeypatch):
        pool = Losing({2, 4, 6})
        monkeypatch.setattr(pools, "Workers", lambda count: pool)
        done = run(machine("self.games"), num_episodes=8, checkpoint_seconds=0)
        assert pool.calls > 6
        assert done.status.tolist() == ["done"]
        assert paid() == [*range(1, 9)]

    def test_a_run_that_loses_three_workers_in_a_row_fails(self, monkeypatch):
        pool = Losing({1, 2, 3})
        monkeypatch.setattr(pools, "Workers", lambda count: pool)
        with pytest.warns(UserWarning, match="1 of 1 runs failed"):
            done = run(machine("self.games"))
        assert pool.calls == 3
        assert done[["status", "error"]].values.tolist() == [["failed", "The worker died."]]

    def test_a_trial_is_not_judged_by_a_lost_worker(self, monkeypatch):
        pool = Losing({1, 3})
        monkeypatch.setattr(pools, "Workers", lambda count: pool)
        found = tune.run(
            machine(), lever(0), search={"shift": [1, 3]}, prune=False, held_out=2, num_episodes=4
        )
        assert pool.calls > 3
        assert found.trials.status.tolist() == ["finished"] * 2
        assert (found.best, found.value) == ({"shift": 3}, 3)


class Course(gymnasium.Env):
    """It grows harder with each episode, draws at each step, and remembers the actions."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self):
        self.level, self.place = 0, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = self.level + 1, 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.time += 1
        push = gymnasium.spaces.flatten(self.action_space, action)
        self.place += self.np_random.normal() + push @ np.arange(1, len(push) + 1)
        return np.float32([self.place]), self.place, self.time == self.level, False, {}


class Steered(Course):
    action_space = gymnasium.spaces.Box(-1, 2, (2,))


class Nested(Course):
    action_space = gymnasium.spaces.Dict(
        gear=gymnasium.spaces.Discrete(2), wheel=gymnasium.spaces.Box(-1, 1, (1,))
    )


class Rising(dm_env.Environment):
    """Shows and pays a number that rises through training."""

    def __init__(self):
        self.height = 0.0

    def observation_spec(self):
        return specs.Array((1,), np.float32)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self):
        self.height += 1
        return dm_env.restart(np.float32([self.height]))

    def step(self, action):
        return dm_env.termination(0.0, np.float32([self.height]))


class ByPeak(dm_env.Environment):
    """Divides by the largest observation so far, and pays what the agent was shown."""

    def __init__(self):
        self.inner, self.peak = Rising(), 1.0

    def observation_spec(self):
        return self.inner.observation_spec()

    def action_spec(self):
        return self.inner.action_spec()

    def reset(self):
        seen = self.inner.reset().observation
        self.peak = max(self.peak, float(seen[0]))
        self.shown = seen / self.peak
        return dm_env.restart(self.shown)

    def step(self, action):
        self.inner.step(action)
        return dm_env.termination(float(self.shown[0]), self.shown)


class RisingInGymnasium(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    height = 0.0

    def reset(self, *, seed=None, options=None):
        self.height += 1
        return np.float32([self.height]), {}

    def step(self, action):
        return np.float32([self.height]), 0.0, True, False, {}


class PaysWhatIsShown(gymnasium.Wrapper):
    def reset(self, **keywords):
        self.shown, info = self.env.reset(**keywords)
        return self.shown, info

    def step(self, action):
        seen, _, *rest = self.env.step(action)
        return seen, float(self.shown[0]), *rest


class ByPeakInGymnasium(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.scale = types.SimpleNamespace(peak=np.ones(1, np.float32))

    def observation(self, seen):
        self.scale.peak = np.maximum(self.scale.peak, seen)
        return seen / self.scale.peak


def by_peak_in_gymnasium():
    return PaysWhatIsShown(ByPeakInGymnasium(RisingInGymnasium()))


def standardised():
    return PaysWhatIsShown(gymnasium.wrappers.NormalizeObservation(RisingInGymnasium()))


def made_by_gymnasium():
    return gymnasium.make("CartPole-v1", max_episode_steps=12)


@pytest.mark.usefixtures("in_process")
class TestAnEnvironmentLivesOnce:
    @pytest.mark.parametrize(
        ("environment", "agent"),
        [
            (Course, "random"),
            (made_by_gymnasium, "random"),
            (ByPeak, "random"),
            pytest.param(Steered, "actor_critic", marks=pytest.mark.wide),
            pytest.param(Nested, "actor_critic", marks=pytest.mark.wide),
        ],
    )
    def test_neither_checkpoints_nor_an_interruption_change_a_log(self, environment, agent, tiny):
        same = {"agent": agent, "hyperparameters": tiny(agent), "num_episodes": 8}
        run(environment, save_path="unbroken", **same)
        run(environment, save_path="often", checkpoint_seconds=0, **same)
        interrupt(environment, at=5, **same)
        rows = []
        with warnings.catch_warnings(action="error", category=UserWarning):
            run(environment, callback=rows.append, **same)
        assert 5 <= rows[0]["episode"] <= 6
        assert contents() == contents("often") == contents("unbroken")

    @pytest.mark.parametrize("kind", ["gymnasium", "dm_env"])
    def test_it_is_made_and_seeded_once_however_often_it_is_stored(self, kind):
        text = """
            import gymnasium

            def note(event):
                with open("events", "a") as file:
                    print(event, file=file)

            class Noted(gymnasium.Wrapper):
                def __init__(self):
                    super().__init__(gymnasium.make("CartPole-v1"))
                    note("made")

                def reset(self, *, seed=None, options=None):
                    note("reset" if seed is None else "seeded")
                    return super().reset(seed=seed)

                def close(self):
                    note("closed")
        """
        write("gymnasium_noted.py", text)
        made = "note('made'); self.close = lambda: note('closed')"
        machine("note('played') or 0", "dm_env_noted.py", "from gymnasium_noted import note", made)
        run(f"{kind}_noted.py", num_episodes=6, checkpoint_seconds=0)
        life = Path("events").read_text().rpartition("made")[2].split()  # The plan makes others.
        lives = {"gymnasium": ["seeded"] + ["reset"] * 5, "dm_env": ["played"] * 6}
        assert life == [*lives[kind], "closed"]

    def test_a_replay_that_differs_is_refused_and_the_checkpoint_is_kept(self):
        file = machine("self.games + np.loadtxt('prize')")
        write("prize", "10")
        interrupt(file, num_episodes=6)
        before = contents()
        assert any(".checkpoints" in path.parts for path in before)
        write("prize", "20")
        with pytest.warns(UserWarning, match="checkpoint is kept.*--overwrite"):
            assert run(file, num_episodes=6).status.tolist() == ["failed"]
        assert contents() == before
        write("prize", "10")
        assert run(file, num_episodes=6).status.tolist() == ["done"]
        assert paid() == [*range(11, 17)]

    @pytest.mark.parametrize("kind", ["key", "PRNGKey"])
    def test_several_seeds_are_refused_if_it_draws_from_a_key_of_its_own(self, kind):
        drawn = "jax.random.uniform(jax.random.fold_in(self.own['key'], self.games))"
        made = f"self.own = dict(key=jax.random.{kind}(7))"
        with pytest.raises(ValueError, match=r"JAX key of its own.*parameter `seed`"):
            run(file := machine(drawn, above="import jax", made=made), seeds=2)
        assert not contents()
        write(
            file,
            Path(file)
            .read_text()
            .replace("bonus=None", "seed, bonus=None")
            .replace("(7)", "(seed)"),
        )
        run(file, seeds=2)
        assert returns.by_run("out").mean_return.nunique() == 2

    @pytest.mark.parametrize(
        ("above", "made", "drawn"),
        [
            ("", "self.generator = np.random.default_rng()", "self.generator.random()"),
            ("GENERATOR = np.random.RandomState(3)", "", "GENERATOR.rand()"),
            ("import random", "", "random.random()"),
        ],
        ids=["held", "module", "global"],
    )
    def test_the_seed_fixes_what_it_draws(self, above, made, drawn):
        file = machine(drawn, above=above, made=made)
        run(file, seeds=2)
        run(file, seed=1, save_path="alone")
        assert paid("out/random/seed_0") != paid("out/random/seed_1") == paid("alone")

    def test_runs_that_the_seed_cannot_reach_are_not_scored_as_independent(self):
        with pytest.warns(UserWarning, match="not with the seed.*parameter `seed`"):
            run(machine("np.random.default_rng(self.games).random()"), seeds=3)
        records = [json.loads(x) for x in contents(pattern="env_*.json").values()]
        assert [record["ignores_seed"] for record in records] == [True] * 3
        with pytest.warns(UserWarning, match="first seed is scored"):
            assert returns.by_run("out").seed.tolist() == [0]

    def test_an_environment_without_chance_keeps_all_its_seeds(self):
        run(machine(), seeds=3)
        assert returns.by_environment("out").seeds.tolist() == [3]

    @pytest.mark.parametrize("environment", [ByPeak, by_peak_in_gymnasium])
    def test_evaluation_starts_from_the_statistics_of_a_users_wrapper(self, environment):
        """Ten new episodes show 1 to 10. With a peak of its own, each would be shown as 1."""
        run(environment, num_episodes=40, evaluate_every=20)
        (table,) = (x for x in Path("out").rglob("*.csv") if "greedy_return" in x.read_text())
        assert pd.read_csv(table).greedy_return.tolist() == pytest.approx([5.5 / 20, 5.5 / 40])
        found = trained.evaluate("out", 10, env=environment)
        assert found.mean_return.item() == pytest.approx(5.5 / 40)

    def test_evaluation_holds_gymnasiums_normaliser_where_training_left_it(self):
        run(standardised, num_episodes=40)
        heights = np.arange(1, 41)
        found = trained.evaluate("out", 10, env=standardised).mean_return.item()
        assert found == pytest.approx((5.5 - heights.mean()) / heights.std(), rel=1e-3)


def cell(text):
    """Defines `Lever` as a notebook does: in `__main__`, with no file."""
    scope = {"__name__": "__main__"}
    exec(text, scope)
    return scope


class TestCodeIsLoadedOneWay:
    @pytest.mark.parametrize("where", ["here", pytest.param("worker", marks=pytest.mark.wide)])
    def test_two_modules_of_one_name_stay_two(self, where, request):
        if where == "here":
            request.getfixturevalue("in_process")
        write("a/settings.py", "NUMBER = 2"), write("b/settings.py", "NUMBER = 30")
        agent = lever("settings.NUMBER", "a/main.py", "import settings")
        run(machine("action + settings.NUMBER", "b/main.py", "import settings"), agent, workers=1)
        assert paid() == [32] * 4
        assert "settings" not in sys.modules

    @pytest.mark.parametrize(
        ("above", "pulled"),
        [
            ("import sys; sys.path.append('far/away'); import levers", "levers.BEST"),
            ("from far.away import levers", "levers.BEST"),
            ("def best():\n    from far.away.levers import BEST\n    return BEST", "best()"),
        ],
        ids=["path", "package", "late"],
    )
    @pytest.mark.usefixtures("in_process")
    def test_an_edit_of_any_module_that_an_agent_imports_is_noticed(self, above, pulled):
        write("far/away/levers.py", "BEST = 1")
        run(machine(), lever(pulled, above=above))
        write("far/away/levers.py", "BEST = 2")
        with pytest.raises(FileExistsError, match=r"code of lever\.py has changed"):
            run("machine.py", "lever.py")
        run("machine.py", "lever.py", overwrite=True)
        assert paid() == [2] * 4

    @pytest.mark.parametrize(
        ("above", "pulled"),
        [
            ("", "{}"),
            ("BEST = {}", "BEST"),
            ("import optax; RATE = optax.constant_schedule({})", "RATE(0)"),
            ("import fractions; SHARE = fractions.Fraction({})", "SHARE.numerator"),
        ],
        ids=["method", "global", "library's function", "library's object"],
    )
    @pytest.mark.usefixtures("in_process")
    def test_an_edit_in_a_notebook_is_noticed_and_running_its_cell_again_is_not(
        self, above, pulled
    ):
        def defined(number):
            return cell(LEVER.format(above=above, pulled=pulled).format(number))["Lever"]

        run(machine(), defined(1))
        assert run("machine.py", defined(1)).status.tolist() == ["skipped"]
        with pytest.raises(FileExistsError, match="has changed"):
            run("machine.py", defined(2))
        run("machine.py", defined(2), overwrite=True)
        assert paid() == [2] * 4

    @pytest.mark.parametrize("where", ["here", pytest.param("worker", marks=pytest.mark.wide)])
    @pytest.mark.parametrize("defined_in", ["cell", "module"])
    @pytest.mark.filterwarnings("ignore:.*in memory is not as in the file")
    def test_a_module_that_a_notebook_has_patched_runs_as_patched(
        self, defined_in, where, request, monkeypatch, tmp_path
    ):
        if where == "here":
            request.getfixturevalue("in_process")
        monkeypatch.syspath_prepend(tmp_path)
        request.addfinalizer(lambda: [sys.modules.pop(x, None) for x in ("knobs", "lever")])
        write("knobs.py", "BEST = 1")
        text = Path(lever("knobs.BEST", above="import knobs")).read_text()
        agent = (
            cell(text)["Lever"] if defined_in == "cell" else importlib.import_module("lever").Lever
        )
        run(machine(), agent, workers=1)
        sys.modules["knobs"].BEST = 3
        with pytest.raises(FileExistsError, match="has changed"):
            run("machine.py", agent, workers=1)
        with pytest.warns(UserWarning, match="knobs.* in memory is not as in the file"):
            run("machine.py", agent, workers=1, overwrite=True)
        assert paid() == [3] * 4

    @pytest.mark.wide
    def test_registered_dataclasses_and_caches_work_on_a_worker(self):
        above = """
            import dataclasses, functools, jax

            @jax.tree_util.register_dataclass
            @dataclasses.dataclass
            class Pair:
                left: int
                right: int

            @functools.cache
            def pair():
                return Pair(1, 2)
        """
        pulled = "sum(jax.tree.leaves(pair())) * (pair() is pair())"
        run(machine(f"10 * {pulled} + action", above=above), lever(pulled, above=above), workers=1)
        assert paid() == [33] * 4


class TestEachOptionIsDeclaredOnce:
    @pytest.mark.parametrize("name", options.OPTIONS)
    def test_it_is_a_keyword_and_a_flag_with_the_same_help(self, name, capsys):
        option = options.OPTIONS[name]
        for function in (sweep.run, study.run):
            assert name in inspect.signature(function).parameters
        assert option.help in study.run.__doc__
        main(["run", "--help"])
        shown = " ".join(capsys.readouterr().out.split())
        flag = rf"--(\[no\])?{option.flag or name}: {re.escape(option.help[:-1])}"
        assert bool(re.search(flag, shown.replace("- ", "-"))) == (option.flag is not None)

    @pytest.mark.usefixtures("in_process")
    def test_flags_keywords_and_a_studys_keys_give_one_record(self):
        machine(), lever(1)
        flags = "--env=machine.py --agent=lever.py --set=shift=2 --env_set=bonus=5 --seed=3"
        flags += " --num_steps=6 --max_episode_steps=2 --perturb=noise=0.5 --save_path=flags"
        main(["run", *flags.split()])
        keys = {"env_set": {"bonus": 5}, "seed": 3, "num_steps": 6, "max_episode_steps": 2}
        keys |= {"perturb": "noise=0.5", "hyperparameters": {"shift": 2}}
        sweep.run("machine.py", "lever.py", save_path="keywords", **keys)
        text = """
            env = "machine.py"
            agent = "lever.py"
            set = { shift = 2 }
            env_set = { bonus = 5 }
            seed = 3
            num_steps = 6
            max_episode_steps = 2
            perturb = "noise=0.5"
            save_path = "study"
        """
        study.run(write("paper.toml", text))
        found = [next(Path(x).rglob("env_*.json")) for x in ("flags", "keywords", "study")]
        records = [json.loads(path.read_text()) | {"agent_file": None} for path in found]
        assert records[0] == records[1] == records[2]
        assert (records[0]["hyperparameters"], records[0]["num_steps"]) == ({"shift": 2}, 6)

    @pytest.mark.usefixtures("in_process")
    def test_each_run_of_a_plan_gets_its_own_backend(self, walk):
        run([machine(), "bsuite:catch", walk])
        records = map(json.loads, contents(pattern="*_-_*.json").values())
        backends = {record["bsuite_id"]: record["backend"] for record in records}
        assert backends == {"bsuite:catch": "compiled", "machine.py": "dm_env", "Walk": "compiled"}
