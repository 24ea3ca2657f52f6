"""Where legs run: in worker processes, on a Dask cluster, or in this process on an accelerator."""

import os
import socket
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, Protocol

import filelock
import loky
import psutil

from . import _process


class Pool(Protocol):
    def capacity(self) -> int:
        """Returns how many calls can run at once just now."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def explain(self, error: BaseException) -> str:
        """Words the exception of a call that never returned."""

    def close(self) -> None:
        """Drops what is still running."""


class Here:
    """An accelerator belongs to one process, so its work is done at once, in this one."""

    def capacity(self) -> int:
        return 1

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future

    def explain(self, error: BaseException) -> str:
        return str(error)

    def close(self) -> None:
        pass


class Workers:
    """Fresh interpreters, never forks. Each has its own executor, which its death would break."""

    def __init__(self, count: int) -> None:
        self._claims: list[filelock.BaseFileLock] = []
        self._cores = self._choose_cores(count)
        self._executors: dict[int, loky.ProcessPoolExecutor] = {}
        self._latest: dict[int, Future[Any]] = {}

    def capacity(self) -> int:
        for executor in self._executors.values():
            _unblock_if_dead(executor)
        return len(self._cores)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        slots = range(len(self._cores))
        slot = next(i for i in slots if i not in self._latest or self._latest[i].done())
        try:
            future = self._executor(slot).submit(function, *arguments)
        except loky.BrokenProcessPool:
            _stop(self._executors.pop(slot))
            future = self._executor(slot).submit(function, *arguments)
        self._latest[slot] = future
        return future

    def explain(self, error: BaseException) -> str:
        if not isinstance(error, loky.BrokenProcessPool):
            return f"{type(error).__name__}: {error}"
        codes = str(error).partition("{")[2].partition("}")[0]
        return f"Its worker died{f' of {codes}' if codes else ''}. Memory may have run out."

    def close(self) -> None:
        for executor in self._executors.values():
            _stop(executor)
        for claim in self._claims:
            claim.release()

    def _executor(self, slot: int) -> loky.ProcessPoolExecutor:
        if slot not in self._executors:
            self._executors[slot] = loky.ProcessPoolExecutor(
                max_workers=1,
                context=loky.backend.get_context("loky"),
                initializer=_process.become_worker,
                initargs=(os.getpid(), self._cores[slot]),
                # loky would take the first few compiled programs for a leak.
                env={"JAX_PLATFORMS": "cpu", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e9"},
            )
        return self._executors[slot]

    def _choose_cores(self, count: int) -> list[int | None]:
        """Takes idle cores that no other sweep has claimed. Workers beyond those are not pinned."""
        load = dict(enumerate(psutil.cpu_percent(interval=0.1, percpu=True)))
        idle_first = sorted(_process.cores(), key=lambda core: load.get(core, 0))
        claimed = filter(self._claim, idle_first)
        return [next(claimed, None) for _ in range(count)]

    def _claim(self, core: int) -> bool:
        if folder := _process.cache_folder("cores"):
            self._claims.append(filelock.FileLock(folder / f"{socket.gethostname()}-{core}"))
            try:
                self._claims[-1].acquire(timeout=0)
            except (OSError, NotImplementedError) as error:  # Claimed, or no locks on this disk.
                return not isinstance(error, filelock.Timeout)
        return True


# loky keeps both ends of its pipes open, so a message that a worker's death cuts short would block
# it for good. It offers no public way to close them.
def _unblock_if_dead(executor: loky.ProcessPoolExecutor) -> None:
    if any(process.exitcode for process in list((executor._processes or {}).values())):
        executor._call_queue._reader.close()
        executor._result_queue._writer.close()


def _stop(executor: loky.ProcessPoolExecutor) -> None:
    _unblock_if_dead(executor)
    executor._call_queue._reader.close()
    executor.shutdown(kill_workers=True)


class Cluster:
    """One leg at a time for each Dask worker. The scheduler repeats a leg whose worker died."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise ValueError(
                "--scheduler needs Dask: pip install 'bsuite-zoo[cluster]'."
            ) from error
        self._address = address
        try:
            self._client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OSError(f"Cannot reach a Dask scheduler at {address}: {error}") from error
        self._executor = self._client.get_executor(pure=False)

    def capacity(self) -> int:
        try:
            count = len(self._client.nthreads())
        except Exception as error:
            raise OSError(f"Lost the Dask scheduler at {self._address}: {error}") from error
        if not count:
            warnings.warn(f"Waiting for workers to join {self._address}.", stacklevel=1)
        return count

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with warnings.catch_warnings():
            # Scattering checkpoints and MNIST, as Dask advises, would lose them with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._executor.submit(_Call(function, arguments))

    def explain(self, error: BaseException) -> str:
        if isinstance(error, CancelledError):
            return "The Dask scheduler dropped it."
        return f"{type(error).__name__}: {error}"

    def close(self) -> None:
        self._client.close()


class _Call:
    """Hides the arguments from Dask, which would walk them and rebuild any dataclass it finds."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments
        self.__name__ = function.__name__

    def __call__(self) -> Any:
        return self._function(*self._arguments)
