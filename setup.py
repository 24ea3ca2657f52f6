"""Installs each source folder as `bsuite_zoo.<folder>`, and builds the kernel if it can.

See pyproject.toml for the rest.
"""

import importlib.util
import platform
from pathlib import Path

from setuptools import Extension, find_packages, setup

FOLDERS = sorted(marker.parent.name for marker in Path(__file__).parent.glob("*/py.typed"))
PACKAGES = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])

# -std=c++17 alone would turn fused multiply-adds off, and Python's own -fwrapv slows the loops.
FLAGS = "-std=c++17 -O3 -g0 -ffp-contract=fast -fno-wrapv -fno-math-errno -fvisibility=hidden"
BUILDS = {"portable": ""}
if platform.machine() == "x86_64":
    BUILDS |= {"avx2": "-mavx2 -mfma", "avx512": "-mavx512f -mfma"}


def kernels() -> list[Extension]:
    """Each is optional: without a compiler, the package installs and runs in plain JAX."""
    jaxlib = importlib.util.find_spec("jaxlib")
    if not (jaxlib and jaxlib.origin):
        return []
    headers = ["-isystem", str(Path(jaxlib.origin).with_name("include"))]
    return [
        Extension(
            f"bsuite_zoo.networks._kernel_{name}",
            ["networks/cpp/kernel.cc"],
            depends=sorted(map(str, Path("networks/cpp").glob("*.h"))),
            extra_compile_args=[*FLAGS.split(), *instructions.split(), *headers],
            language="c++",
            optional=True,
        )
        for name, instructions in BUILDS.items()
    ]


setup(
    packages=["bsuite_zoo", *(f"bsuite_zoo.{package}" for package in PACKAGES)],
    package_dir={"bsuite_zoo": "package", **{f"bsuite_zoo.{x}": x for x in FOLDERS}},
    package_data={"": ["py.typed", "*.csv", "*.json", "*.jinja", "reference/*.tar.xz"]},
    ext_modules=kernels(),
)
