import gc
import gzip
import os
import struct
import tempfile
from pathlib import Path

import dm_env
import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

from bsuite_zoo import agents, environments
from bsuite_zoo.experiments.sweeps import plan, pools
from bsuite_zoo.experiments.sweeps.options import Request
from bsuite_zoo.experiments.sweeps.run import Run

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")


SAMPLE = {"dqn", "boot_dqn", "actor_critic", "random"}
SAMPLE |= {"bandit", "catch", "catch_noise", "cartpole", "mnist", "memory_len"}

pools.collect_seldom()

# Short tests spend their time compiling, and these flags halve it. An unknown flag would abort XLA.
QUICK_COMPILATION = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
QUICK_COMPILATION += " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))


def pytest_configure(config):
    """Shares compiled programs between the tests of one session, and their subprocesses."""
    if not hasattr(config, "workerinput"):
        if config.option.markexpr != "slow":  # Those compile as a user's runs do.
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {QUICK_COMPILATION}"
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = os.path.join(cache.name, "home")
        folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = "-1"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A `sampled` test's cases are named for an agent or an experiment first."""
    for item in items:
        if item.get_closest_marker("sampled") and item.callspec.id.partition("-")[0] not in SAMPLE:
            item.add_marker("wide")


@pytest.fixture(scope="session")
def mnist_arrays():
    """Fifty images of noise, bright pixels included, in place of MNIST."""
    images = np.random.default_rng(0).integers(0, 256, (50, 28, 28), dtype=np.uint8)
    return images, (np.arange(50) % 10).astype(np.uint8)


@pytest.fixture(scope="session")
def mnist_dir(tmp_path_factory, mnist_arrays):
    folder = tmp_path_factory.mktemp("mnist")
    for name, array in zip(("images-idx3", "labels-idx1"), mnist_arrays, strict=True):
        header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
        (folder / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return folder


@pytest.fixture(autouse=True)
def _no_download(monkeypatch, mnist_dir):
    monkeypatch.setenv("BSUITE_ZOO_MNIST_DIR", str(mnist_dir))


@pytest.fixture(autouse=True)
def _limit_programs():
    """Each compiled kernel maps memory, and Linux allows a process only 65,530 such regions."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def tiny():
    """Gives an agent's small settings. Tests that share them share compiled programs too."""
    sizes = {"hidden_sizes": 8, "replay_capacity": 200, "num_ensemble": 3, "core_size": 4}
    sizes |= {"sequence_length": 12, "rollout_length": 32, "num_epochs": 2, "table_size": 64}
    sizes |= {"num_simulations": 3, "num_rollouts": 6, "unroll_steps": 2}
    sizes |= {"risk_hidden_sizes": 8, "risk_capacity": 200, "num_draws": 4}

    def settings(name, **more):
        declared = agents.find(name).Algorithm.declared()
        return {key: value for key, value in (sizes | more).items() if key in declared}

    return settings


@pytest.fixture
def in_process(monkeypatch):
    """Spares a sweep the seconds that its workers take to start."""
    monkeypatch.setattr(pools, "Workers", lambda count: pools.Here())


@pytest.fixture(scope="session")
def start():
    """Takes the keywords of `sweep.run`, and gives its one run, to be stepped or paused."""
    return lambda checkpoint=None, **keywords: Run(*plan.unsaved(Request(**keywords)), checkpoint)


@pytest.fixture
def episodes_played(monkeypatch, in_process):
    """Lists those that sweeps train on. After a fresh start, a log alone would be the same."""
    played, iterate = [], Run.__iter__

    def spy(run):
        for rows in iterate(run):
            played.extend(row["episode"] for row in rows)
            yield rows

    monkeypatch.setattr(Run, "__iter__", spy)
    return played


@pytest.fixture(scope="session")
def problem_for():
    """Names an id or an environment that an agent can take, with episodes of 9 steps."""
    glide = str(Path(__file__).with_name("glide.py"))
    return lambda name: glide if name in ("sac", "safe_sac") else "catch/0"


class Walk:
    """A pure environment of 3 to 5 steps, which pays for naming the bit that it shows.

    Each keyword replaces a part of what the second step returns.
    """

    def __init__(self, **second):
        self.second = second

    def observation_spec(self):
        return specs.BoundedArray((2,), np.float32, 0, 1)

    def action_spec(self):
        return specs.DiscreteArray(2)

    def reset(self, key):
        bit, length = jax.random.randint(key, (2,), jnp.array([0, 3]), jnp.array([2, 6]))
        return {"t": 0, "bit": bit, "length": length}, dm_env.restart(jax.nn.one_hot(bit, 2))

    def step(self, state, key, action):
        t, bit = state["t"] + 1, jax.random.randint(key, (), 0, 2)
        seen, paid = jax.nn.one_hot(bit, 2), action == state["bit"]
        timestep = environments.transition(1.0 * paid, seen, truncated=t == state["length"])
        changed = {k: jnp.where(t == 2, x, getattr(timestep, k)) for k, x in self.second.items()}
        return state | {"t": t, "bit": bit}, timestep._replace(**changed)


@pytest.fixture(scope="session")
def walk():
    return Walk
