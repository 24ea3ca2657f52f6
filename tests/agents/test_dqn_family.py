"""DQN and its variants take Rainbow's options, and what release 0.4.0 made of them still works."""

import runpy
import tarfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import agents
from bsuite_zoo.agents import double_dqn, dqn, dqn_options, mixture, random, safe_dqn
from bsuite_zoo.agents.parts import hyperparameters as hp
from bsuite_zoo.agents.parts.replays import Batch
from bsuite_zoo.analysis import scores
from bsuite_zoo.cli.main import main
from bsuite_zoo.experiments import sweep, trained
from bsuite_zoo.replay.steps import Step

SPECS = specs.Array((2,), np.float32), specs.DiscreteArray(3)
PLAIN = "dqn", "double_dqn", "dueling_dqn", "noisy_dqn", "safe_dqn"
SMALL = {"hidden_sizes": (4,), "replay_capacity": 100}
# Written by release 0.4.0, so never regenerate it. It has that release's forks, the two subclasses
# of its manual, and for each of these folders a run of 10 episodes.
RELEASED = Path(__file__).parents[1] / "fixtures" / "dqn_family_0_4_0.tar.xz"
FOLDERS = {
    "dqn": "dqn",
    "option": "dueling_dqn",
    "safe_option": "safe_dqn",
    "huber": "huber.py",
    "munchausen": "munchausen_dqn.py",
    **{f"my_{name}": f"my_{name}.py" for name in (*PLAIN, "rainbow")},
}


class Subclass(dqn.Algorithm):
    pass


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PLAIN)
def test_an_option_changes_only_itself_and_one_that_is_off_changes_nothing(name):
    kind = agents.find(name).Algorithm
    for algorithm in (kind(3, n_step=2), kind(3).configure(n_step=2)):
        assert isinstance(algorithm, kind)
        assert algorithm.hyperparameters() == kind(3).hyperparameters() | {"n_step": 2}
    assert type(kind(3, n_step=1)) is kind
    with pytest.raises(ValueError, match="n_step must be a whole number"):
        kind(3, n_step=0)


@pytest.mark.parametrize("option", ["double", "dueling", "noisy"])
def test_a_variant_has_the_loss_and_gradients_of_its_option(option):
    rng, key = np.random.default_rng(0), jax.random.key(0)
    o_tm1, o_t = rng.normal(size=(2, 8, 2)).astype(np.float32)
    batch = Batch(Step(o_tm1, rng.integers(3, size=8), jnp.arange(8.0), jnp.ones(8), o_t))

    @jax.jit
    def results(algorithm):
        state, other = (algorithm.init(x, *SPECS).training for x in jax.random.split(key))
        state = state._replace(target_params=other.params)
        return jax.value_and_grad(algorithm.loss, has_aux=True)(state.params, state, batch, key)

    variant = results(agents.find(f"{option}_dqn").Algorithm(3, **SMALL))
    optional = results(dqn.Algorithm(3, **SMALL, **{option: True}))
    for ours, theirs in zip(*map(jax.tree.leaves, (variant, optional)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def test_a_filter_hands_its_options_to_the_agent_that_it_guards():
    assert safe_dqn.Algorithm(3, n_step=2).guarded.n_step == 2
    with pytest.raises(ValueError, match="double has no effect with your own agent"):
        safe_dqn.default_agent(*SPECS, agent=random.default_agent(*SPECS), double=True)


def test_an_agent_with_an_option_is_saved_under_its_own_name():
    agent = double_dqn.default_agent(*SPECS, dueling=True, **SMALL)
    agent.save("saved")
    loaded = agents.load("saved")
    assert "double_dqn(" in repr(loaded)
    assert loaded.hyperparameters == agent.hyperparameters
    assert loaded.q_values(np.ones(2)).tolist() == agent.q_values(np.ones(2)).tolist()


def test_a_saved_mixture_refuses_another_variant_as_its_member():
    plain, double = (x.default_agent(*SPECS, **SMALL) for x in (dqn, double_dqn))
    mixture.default_agent(*SPECS, agents=[plain]).save("saved")
    with pytest.raises(ValueError, match="double is False there and True here"):
        agents.load("saved", agents=[double])


def test_a_grid_over_an_option_is_run_and_found_again():
    options = {"hyperparameters": SMALL, "grid": {"double": [False, True]}, "num_episodes": 3}
    assert sweep.run("bandit/0", "dqn", **options).double.tolist() == [False, True]
    assert sweep.run("bandit/0", "dqn", **options).status.tolist() == ["skipped"] * 2


@pytest.mark.parametrize("line", [3, hp.count(3)], ids=["set", "declared anew"])
def test_a_subclass_may_set_an_option_in_its_body(line):
    class Longer(double_dqn.Algorithm):
        n_step = line

    assert Longer(3).hyperparameters() == double_dqn.Algorithm(3, n_step=3).hyperparameters()
    assert Longer(3).replay_buffer.n_step == 3


def test_a_subclass_that_needs_another_base_is_told_which():
    message = r"has no n_step.*change that base to bsuite_zoo\.agents\.dqn_options\.Algorithm"
    with pytest.raises(ValueError, match=message):
        dqn.default_agent(*SPECS, algorithm=Subclass, n_step=3)
    with pytest.raises(ValueError, match=message):
        sweep.run("bandit/0", Subclass, hyperparameters={"n_step": 3})
    with pytest.raises(ValueError, match=message):
        type("Longer", (Subclass,), {"n_step": 3})
    assert type("Mended", (dqn_options.Algorithm,), {})(3, n_step=3).replay_buffer.n_step == 3


def test_a_fork_of_dqn_is_free_to_use_the_name_of_an_option():
    main(["fork", "dqn", "mine.py"])
    text = Path("mine.py").read_text()
    Path("mine.py").write_text(
        text.replace("    own_network", "    double: bool = True\n    own_network")
    )
    found = runpy.run_path("mine.py")["Algorithm"](3).hyperparameters()
    assert found.keys() - dqn.Algorithm.declared().keys() == {"double"}


@pytest.mark.filterwarnings("ignore:.*other versions")
@pytest.mark.parametrize(
    "folder",
    [pytest.param(x, marks=() if x in ("dqn", "huber") else pytest.mark.wide) for x in FOLDERS],
)
def test_a_sweep_of_release_0_4_0_goes_on_as_one_agent(folder):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(filter="data")
    root = Path("runs", folder)
    assert len(trained.evaluate(root, 1, agent=FOLDERS[folder])) == 1
    begun = next(root.glob("*.csv")).read_text()
    runs = sweep.run("bandit/0-1", FOLDERS[folder], save_path=root, num_episodes=20)
    assert runs.status.tolist() == ["done"] * 2
    assert min(root.glob("*.csv")).read_text().startswith(begun)
    scored = scores.by_run(root).query("episodes > 0")
    assert (scored.episodes.tolist(), scored.agent.nunique()) == ([20, 20], 1)
