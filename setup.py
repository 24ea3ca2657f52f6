"""Installs each source folder as `bsuite_zoo.<folder>`; see pyproject.toml for the rest."""

from setuptools import setup

FOLDERS = ("agents", "analysis", "cli", "environments", "experiments", "networks", "replay")

setup(
    packages=[f"bsuite_zoo.{folder}" for folder in FOLDERS],
    package_dir={f"bsuite_zoo.{folder}": folder for folder in FOLDERS},
    package_data={"": ["py.typed", "*.csv", "*.jinja", "reference/*.tar.xz"]},
)
