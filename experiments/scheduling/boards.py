"""Writes each run's returns and losses as TensorBoard's events, as they come."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...formats import files
from ...formats.log_rows import Row

_EVENTS = "events.out.tfevents.*"


def import_writer() -> Any:
    try:
        import tensorboardX
    except ImportError as error:
        raise ValueError(
            "This needs tensorboardX: pip install 'bsuite-zoo[tensorboard]'."
        ) from error
    return tensorboardX.SummaryWriter


class Boards:
    """TensorBoard follows a file as it grows, so these alone are not replaced in one go."""

    def __init__(self) -> None:
        self._writers: dict[Path, Any] = {}

    def add(self, folder: Path, points: Sequence[Row]) -> None:
        if not points:
            return
        if folder not in self._writers:
            files.make_folder(folder)
            # TensorBoard then drops what a stopped command wrote past its last checkpoint.
            first = min(point["steps"] for point in points)
            suffix = f".{len(list(folder.glob(_EVENTS)))}"  # Its name has only the second.
            self._writers[folder] = import_writer()(
                str(folder), purge_step=first, filename_suffix=suffix
            )
        for point in points:
            for tag in sorted(point.keys() - {"steps"}):
                self._writers[folder].add_scalar(tag, point[tag], point["steps"])
        self._writers[folder].flush()

    def close(self, folder: Path) -> None:
        if writer := self._writers.pop(folder, None):
            writer.close()


def remove(folder: Path) -> None:
    for path in folder.glob(_EVENTS):
        path.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
