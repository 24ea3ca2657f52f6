"""Locks between commands, which the system frees when the command that holds one dies."""

import sys
import tempfile
import warnings
from pathlib import Path

import filelock

from . import files

_FOLDER = ".locks"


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


def prepare(folder: Path) -> bool:
    """Makes a folder that a command is to write to. Says whether it has locks."""
    try:
        files.make_folder(folder / _FOLDER)
        if are_supported(folder):
            return True
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise OSError(
            f"Cannot write to the folder {folder}: {reason}. Choose another --save_path."
        ) from error
    warnings.warn(
        "The file system of --save_path has no locks (flock). If this command is killed, "
        "delete the folders named .locks before you resume it. To avoid that, save to "
        "another file system, or mount this one with flock.",
        stacklevel=1,
    )
    return False


def acquire(folder: Path, name: str, supported: bool, wait: bool) -> filelock.BaseFileLock | None:
    """Returns the lock, or None if a running command has it.

    Where locks are not supported, a file stands for one. A killed command leaves that behind, and
    nothing tells it from a running one's, so it is not waited for.
    """
    path, marker = folder / _FOLDER / name, folder / _FOLDER / f"{name}.marker"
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
