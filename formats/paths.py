"""The names of a run's files."""

import re
from pathlib import Path

GYM = "gym:"  # Starts the name of a Gymnasium environment, which stands where an id would.
PREFIX, GYM_PREFIX = "bsuite_id_-_", "gym_-_"
# bsuite's loader takes every CSV beside a log for one of its own, so others lie a level down.
EXTRA_FOLDER, EPISODES_FOLDER, DIAGNOSTICS_FOLDER = "extra", "episodes", "diagnostics"


def file_stem(bsuite_id: str) -> str:
    if bsuite_id.startswith(GYM):
        return GYM_PREFIX + re.sub(r"[^\w.-]", "_", bsuite_id.removeprefix(GYM))
    return f"{PREFIX}{bsuite_id.replace('/', '-')}"


def id_in(stem: str) -> str | None:
    """Undoes `file_stem`, whatever the case of the letters. The id need not exist."""
    match = re.fullmatch(f"{PREFIX}(.*)", stem.lower())
    return match and "/".join(match[1].rsplit("-", 1))


def diagnostics_path(log_path: Path) -> Path:
    return log_path.parent / DIAGNOSTICS_FOLDER / log_path.name.lower().removeprefix(PREFIX)


def episodes_path(log_path: Path) -> Path:
    return log_path.parent / EPISODES_FOLDER / diagnostics_path(log_path).with_suffix(".npz").name
