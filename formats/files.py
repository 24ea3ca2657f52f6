"""Writes files so that a crash or a full disk leaves the old content or the new, never a mix."""

import contextlib
import errno
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_CANNOT_SYNC_FOLDERS = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def write(path: Path, content: bytes) -> None:
    """A link is followed, and a file that exists keeps its permissions."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(OSError):
            shutil.copymode(target, scratch)
        _patiently(lambda: scratch.replace(target))
        _sync(target.parent)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def make_folder(folder: Path) -> None:
    """Makes a folder and any that are missing above it, so that they outlast a power cut."""
    missing = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for one in missing:
        _sync(one.parent)


def _sync(folder: Path) -> None:
    """A new name is on the disk only once its folder is. Windows cannot sync a folder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC_FOLDERS:
            raise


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


def as_read_back(content: Any) -> Any:
    """Returns what its JSON would give, such as lists for tuples."""
    return json.loads(to_json(content))


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, to_json(content).encode())
