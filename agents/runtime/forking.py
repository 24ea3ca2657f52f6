"""Copies an agent's own code out of the zoo, for a user to change."""

import importlib.util
import os
import re
from pathlib import Path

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

    for copy, file in copies.items():
        text = re.sub(r"(?m)^from (\.[\w.]*) import", absolute, file.read_text(encoding="utf-8"))
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("x", encoding="utf-8") as new:
                new.write(text)
        except OSError as error:
            raise OSError(f"Cannot write {copy}: {error.strerror}.") from error
    return target
