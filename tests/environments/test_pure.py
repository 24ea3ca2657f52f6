"""A user's pure environment: what is accepted, what is named, and what the compiled loop does."""

from typing import NamedTuple

import dm_env
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bsuite.utils import wrappers
from dm_env import specs

from bsuite_zoo import environments
from bsuite_zoo.agents import actor_critic, dqn, random, safe_dqn, shooting
from bsuite_zoo.environments.tasks import Task
from bsuite_zoo.experiments import compiled, episodes, experiment

loops = pytest.mark.parametrize("loop", [compiled.run, experiment.run], ids=["compiled", "dm_env"])


def agent_for(environment, module=random, **settings):
    return module.default_agent(
        environment.observation_spec(), environment.action_spec(), **settings
    )


def altered(walk, **members):
    return type("Altered", (walk,), members)()


def test_an_agent_learns_one_and_is_evaluated_on_it(walk, tiny):
    agent = agent_for(walk(), dqn, **tiny("dqn"), learning_rate=0.02, discount=0.5)
    compiled.run(agent, walk(), 200)
    played = episodes.evaluate(agent, walk(), 20)
    assert all(episode.rewards.all() for episode in played)
    assert {len(episode.rewards) for episode in played} == {3, 4, 5}
    assert {episode.discounts[-1] for episode in played} == {1}  # Its ends are truncations.


def test_a_twin_is_one_too():
    environments.check(Task.create("catch/0").twin())
    environments.check(environments.load("catch/0"))


@loops
def test_a_budget_in_steps_ends_with_the_episode_that_spends_it(loop, walk):
    log = loop(agent_for(walk()), walk(), num_steps=250)
    assert log.steps.iloc[-2] < 250 <= log.steps.iloc[-1]
    assert log.episode.tolist() == list(range(1, len(log) + 1))
    assert log.episode_len.sum() == log.steps.iloc[-1]


@loops
def test_its_own_columns_are_summed_in_its_order(loop, walk):
    def log_columns(self, state, key, action):
        return {"ticks": 1, "best_episode": 2.0, "reset": state["t"] == 0}

    log = loop(agent_for(walk()), altered(walk, log_columns=log_columns), 10)
    assert list(log)[-3:] == ["ticks", "best_episode", "reset"]
    assert (log.ticks == log.steps).all()
    assert (log["reset"] == log.episode).all()
    assert (log.best_episode == 2 * log.episode_len.cummax()).all()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"reward": np.nan}, r"step 2 .*reward is nan"),
        ({"observation": np.array([0, 7.0])}, r"step 2 .*observation\[1\] is 7"),
        ({"discount": 2.0}, "discount is 2"),
        ({"step_type": 0}, "step_type is FIRST"),
    ],
)
def test_check_names_a_bad_value(walk, second, message):
    with pytest.raises(ValueError, match=message):
        environments.check(walk(**second))


@pytest.mark.parametrize("perturbation", [{}, {"noise": 0.1}])
def test_a_value_that_only_training_meets_stops_it_there(walk, perturbation):
    class Late(walk):
        def step(self, state, key, action):
            state, timestep = super().step(state | {"length": 1000}, key, action)
            return state, timestep._replace(reward=jnp.where(state["t"] == 300, jnp.inf, 0.0))

    environment = environments.perturbed(Late(), **perturbation)
    with pytest.raises(ValueError, match=r"At step 300 \(step 300 of episode 1\).* reward is inf"):
        compiled.run(agent_for(environment), environment, 1)


def returning(change):
    def step(self, state, key, action):
        return change(self, *type(self).__base__.step(self, state, key, action))

    return {"step": step}


def count(self, state, timestep):
    self.calls = getattr(self, "calls", 0) + 1
    return state, timestep


SPARE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (
            returning(lambda _, s, t: (s | {"t": jnp.zeros(2, int)}, t)),
            r"state\['t'\] is int32\[\] .* int32\[2\]",
        ),
        (returning(lambda _, s, t: (s | {"t": 0.5}, t)), r"state\['t'\] .* float32"),
        (returning(lambda _, s, t: (s | {"more": 0}, t)), "keep its structure"),
        (returning(lambda _, s, t: (s | {"t": "one"}, t)), "is a str"),
        (returning(lambda _, s, t: (t, s)), r"must return \(state, timestep\)"),
        (returning(lambda _, s, t: (s, t._replace(observation=jnp.zeros(3)))), r"shape \(3,\)"),
        (returning(lambda _, s, t: (s, t._replace(reward=jnp.zeros(2)))), "reward has the shape"),
        (returning(lambda _, s, t: (s, t._replace(reward=None))), "reward is None"),
        (returning(lambda _, s, t: (s, t) if s["t"] else None), "in place of if"),
        (returning(count), "not pure: .* attribute calls"),
        (returning(lambda _, s, t: (s, t._replace(reward=np.random.random()))), "np.random"),
        (returning(lambda _, s, t: (s, t._replace(reward=SPARE.random()))), "different things"),
        ({"observation_spec": lambda _: specs.Array((2,), np.int32)}, "dtype float32"),
        ({"observation_spec": lambda _: {"a": specs.Array((2,), float)}}, "has the parts"),
        ({"observation_spec": lambda _: (2,)}, "observation_spec must be"),
        ({"step": lambda self, state, action: None}, r"must take \(state, key, action\)"),
        ({"step": lambda self, key, state, action: None}, r"not \(key, state, action\)"),
        ({"action_spec": lambda _: 2}, "action_spec must be"),
        ({"log_columns": lambda *_: {"steps": 1}}, "cannot have a column 'steps'"),
    ],
)
def test_check_names_the_fault_and_runs_before_training(walk, members, message):
    with pytest.raises(ValueError, match=message):
        environments.check(altered(walk, **members))
    with pytest.raises(ValueError, match=message):
        compiled.run(agent_for(walk()), altered(walk, **members), 1)


class Aim(NamedTuple):
    """Its target is traced, and its size sets a shape."""

    target: float = 0.5
    size: int | None = None

    def observation_spec(self):
        return specs.Array((self.size or 1,), np.float32)

    def action_spec(self):
        return {"x": specs.BoundedArray((), float, -2, 2), "k": specs.BoundedArray((2,), int, 1, 3)}

    def reset(self, key):
        return (), dm_env.restart(jnp.ones(self.size or 1))

    def step(self, state, key, action):
        reward = jnp.sum(action["k"] == 3) - abs(action["x"] - self.target)
        return (), dm_env.termination(reward, jnp.ones(self.size or 1))


@pytest.mark.wide
@pytest.mark.parametrize("environment", [Aim(1.0), Aim(-1.0, 3)])
def test_actions_of_any_form_are_compiled(environment):
    agent = agent_for(environment, actor_critic, hidden_sizes=8)
    compiled.run(agent, environment, 4000)
    (episode,) = episodes.evaluate(agent, environment)
    assert episode.actions["k"].tolist() == [[3, 3]]
    assert episode.actions["x"][0] == pytest.approx(environment.target, abs=0.35)


def masked(walk, name):
    def show(result):
        state, timestep = result
        return state, timestep._replace(
            observation={"x": timestep.observation, name: jnp.array([1, 0])}
        )

    return altered(
        walk,
        observation_spec=lambda self: {
            "x": walk.observation_spec(self),
            name: specs.Array((2,), int),
        },
        reset=lambda self, key: show(walk.reset(self, key)),
        step=lambda self, *arguments: show(walk.step(self, *arguments)),
        log_columns=lambda self, state, key, action: {"forbidden": action},
    )


@pytest.mark.wide
def test_a_mask_is_obeyed_even_when_perturbed_or_is_refused(walk):
    environment = environments.perturbed(
        masked(walk, "action_mask"), noise=1, rotate=True, distractors=2
    )
    assert compiled.run(agent_for(environment), environment, 20).forbidden.iloc[-1] == 0
    with pytest.raises(ValueError, match="legal_actions_mask"):
        compiled.run(agent_for(other := masked(walk, "legal_actions_mask")), other, 1)


@pytest.mark.wide
@loops
def test_a_planner_and_a_safety_filter_get_what_they_need_of_it(loop, walk, tiny):
    log = loop(agent_for(walk(), shooting, max_depth=1), walk(), 5)
    assert (log.total_return == log.steps).all()
    guarded = agent_for(walk(), safe_dqn, **tiny("safe_dqn"))
    with pytest.raises(ValueError, match="does not say what a failure is"):
        loop(guarded, walk(), 1)
    failing = altered(walk, failed=lambda self, state: state["t"] == state["length"])
    assert loop(guarded, failing, 5).steps_failed.iloc[-1] == 5


@loops
def test_it_may_assign_to_its_state_and_draw_what_only_threefry_can(loop, walk):
    def step(self, state, key, action):
        state["t"] += 1
        demand = jax.random.poisson(key, 3.0)
        return state, environments.transition(demand, jnp.zeros(2), state["t"] == 4)

    shop = altered(walk, step=step, log_columns=lambda self, state, key, action: {"t": state["t"]})
    last = loop(agent_for(shop), shop, 100).iloc[-1]
    assert (last.t, last.total_return / 400) == (100 * (0 + 1 + 2 + 3), pytest.approx(3, abs=0.3))


def test_a_wrapper_in_python_is_not_compiled_away():
    scaled = wrappers.RewardScale(environments.load("catch/0"), 100.0)
    with pytest.raises(ValueError, match="This RewardScale runs in Python"):
        compiled.run(agent_for(scaled), scaled, 1)
