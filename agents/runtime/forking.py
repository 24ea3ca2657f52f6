"""Copies an agent's own code out of the zoo, for a user to change."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

from ...formats import files
from . import registry


def fork(name: str, path: str | os.PathLike[str]) -> Path:
    """Writes the agent to a new file, or to a new folder if it is a package. Returns that path."""
    module, target = registry.find(name), Path(path).expanduser()
    original = Path(str(module.__file__))
    if original.name == "__init__.py":
        target = target.with_suffix("") if target.suffix == ".py" else target
        copies = {target / file.name: file for file in sorted(original.parent.glob("*.py"))}
    else:
        target = target if target.suffix == ".py" else target.with_name(f"{target.name}.py")
        copies = {target: original}
    if os.path.lexists(target):
        raise FileExistsError(f"{target} exists, and fork overwrites nothing. Choose another name.")

    def absolute(match: re.Match[str]) -> str:
        origin = importlib.util.resolve_name(match[1], module.__package__)
        inside = f"{origin}.".startswith(f"{module.__name__}.")
        return match[0] if inside else f"from {origin} import"

    try:
        for copy, file in copies.items():
            text = re.sub(r"(?m)^from (\.[\w.]*) import", absolute, file.read_text("utf-8"))
            files.make_folder(copy.parent)
            files.write(copy, text.encode())
    except OSError:
        if target.is_dir():  # Half of a package would stand in the way of the next try.
            shutil.rmtree(target)
        raise
    return target
