"""Installs each source folder as `bsuite_zoo.<folder>`; see pyproject.toml for the rest."""

from pathlib import Path

from setuptools import find_packages, setup

FOLDERS = sorted(marker.parent.name for marker in Path(__file__).parent.glob("*/py.typed"))
PACKAGES = find_packages(include=[*FOLDERS, *(f"{folder}.*" for folder in FOLDERS)])

setup(
    packages=["bsuite_zoo", *(f"bsuite_zoo.{package}" for package in PACKAGES)],
    package_dir={"bsuite_zoo": "package", **{f"bsuite_zoo.{x}": x for x in FOLDERS}},
    package_data={"": ["py.typed", "*.csv", "*.jinja", "reference/*.tar.xz"]},
)
