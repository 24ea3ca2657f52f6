import gc
import gzip
import os
import struct
import tempfile
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

from bsuite_zoo.experiments import _pools

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Shares compiled programs between the tests of one session, and their subprocesses."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["XDG_CACHE_HOME"] = os.path.join(cache.name, "home")
        folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", cache.name)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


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


@pytest.fixture
def in_process(monkeypatch):
    """Spares a sweep the seconds that its workers take to start."""
    monkeypatch.setattr(_pools, "Workers", lambda count: _pools.Here())
