"""Locks between commands, which the system frees when the command that holds one dies."""

import sys
import tempfile
from pathlib import Path

import filelock


def are_supported(folder: Path) -> bool:
    """Some clusters' file systems have no `flock`. Raises an OSError if nothing can be written."""
    with tempfile.TemporaryFile(dir=folder) as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                return False
    return True


def acquire(path: Path, supported: bool, wait: bool) -> filelock.BaseFileLock | None:
    """Returns the lock, or None if a running command has it.

    Where locks are not supported, a file stands for one. A killed command leaves that behind, and
    nothing tells it from a running one's, so it is not waited for.
    """
    marker = path.with_name(f"{path.name}.marker")
    lock = filelock.FileLock(path) if supported else filelock.SoftFileLock(marker)
    try:
        lock.acquire(timeout=(-1 if supported else 20) if wait else 0)
    except filelock.Timeout:
        if supported:
            return None
        raise OSError(
            f"{marker} says that another command is writing here. This file system has no locks "
            "(flock), so that may be one that was killed. If none is running, delete the folder "
            f"{path.parent} and run this again."
        ) from None
    return lock
