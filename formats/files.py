"""Writes files so that a crash or a full disk leaves the old content or the new, never a mix."""

import contextlib
import json
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def write(path: Path, content: bytes) -> None:
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _patiently(lambda: scratch.replace(path))
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def read(path: Path) -> bytes:
    return _patiently(path.read_bytes)


def _patiently(action: Callable[[], Any]) -> Any:
    """Windows denies access for as long as another process is reading or replacing a file."""
    for _ in range(20):
        with contextlib.suppress(PermissionError):
            return action()
        time.sleep(0.025)
    return action()


def remove_scratch(path: Path) -> None:
    """Removes what a killed process left of writing `path`. No other may be writing it now."""
    for scratch in path.parent.glob(f".{path.name}.*.tmp"):
        scratch.unlink(missing_ok=True)


def to_json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2, default=repr) + "\n"


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, to_json(content).encode())
