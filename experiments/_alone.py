"""Does a plan of one job in this process, where each episode can be shown as it ends."""

import contextlib
import time
from collections.abc import Callable, Iterator

from . import _log
from ._folder import Folder
from ._run import Run


@contextlib.contextmanager
def opened(run: Run, overwrite: bool) -> Iterator[tuple[Folder, bool]]:
    """Claims the run's files and resumes it. Yields its folder, and whether it is finished."""
    job = run.job
    assert job.folder
    folder = Folder(job.folder, [job], replaced=[job.task.bsuite_id] if overwrite else [])
    folder.check()
    folder.create()
    with folder.claimed(job):
        if overwrite:
            folder.remove(job)
        stored = folder.stored(job)
        finished = stored is not None and stored.status == "finished"
        if not finished:
            run.resume(folder.checkpoint(job))
        yield folder, finished


def train(
    run: Run,
    folder: Folder | None,
    checkpoint_seconds: float,
    show: Callable[[list[_log.Row]], None],
) -> None:
    """Trains to the end, keeping the log up to date. However it ends, the record says so."""
    if folder is None:
        for rows in run:
            show(rows)
        return
    job, checkpointed = run.job, time.monotonic()
    try:
        for rows in run:
            if time.monotonic() - checkpointed > checkpoint_seconds and run.can_pause:
                folder.save(job, run.pause())
                checkpointed = time.monotonic()
            elif any(_log.is_logged(row["episode"], job.num_episodes) for row in rows):
                folder.save(job, run.report("running"))
            show(rows)
    except BaseException as error:
        failed = isinstance(error, Exception)
        report = run.report("failed", str(error)) if failed else run.report("interrupted")
        with contextlib.suppress(OSError):  # The first error is the one to tell of.
            folder.save(job, report)
        raise
    folder.save(job, run.report("finished"))
