"""What importing the agents does to the rest of the process."""

import os
import subprocess
import sys

import jax
import pytest

PROGRAM = """
import os, jax, bsuite_zoo.agents
print(jax.numpy.ones(2).sum(), jax.config.read("jax_cpu_enable_async_dispatch"))
print(os.environ.get("XLA_FLAGS"))
"""


def after_import(**variables):
    environment = {name: x for name, x in os.environ.items() if name != "XLA_FLAGS"} | variables
    options = {"env": environment, "check": True, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-c", PROGRAM], **options).stdout.splitlines()


@pytest.mark.wide
def test_a_users_own_flags_are_kept():
    first, flags = after_import(XLA_FLAGS="--xla_cpu_enable_fast_math=false")
    assert first == "2.0 False"
    assert flags.startswith("--xla_cpu_enable_fast_math=false")
    assert ("small_while_loop" in flags) == (jax.__version_info__ < (0, 12))


@pytest.mark.wide
def test_flags_that_name_a_file_are_left_alone(tmp_path):
    (tmp_path / "flags").write_text("--xla_cpu_enable_fast_math=false")
    assert after_import(XLA_FLAGS=str(tmp_path / "flags")) == ["2.0 False", str(tmp_path / "flags")]


@pytest.mark.wide
def test_the_switch_leaves_all_settings_alone():
    assert after_import(BSUITE_ZOO_KEEP_JAX_SETTINGS="1") == ["2.0 True", "None"]
