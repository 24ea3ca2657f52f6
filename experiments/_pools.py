"""Where legs run: in worker processes, on a Dask cluster, or in this process on an accelerator."""

import contextlib
import os
import socket
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, Protocol

import filelock
import loky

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
        return len(self._cores)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        slots = range(len(self._cores))
        slot = next(i for i in slots if i not in self._latest or self._latest[i].done())
        try:
            future = self._executor(slot).submit(function, *arguments)
        except loky.BrokenProcessPool:
            self._executors.pop(slot).shutdown(kill_workers=True)
            future = self._executor(slot).submit(function, *arguments)
        self._latest[slot] = future
        return future

    def explain(self, error: BaseException) -> str:
        if not isinstance(error, loky.process_executor.TerminatedWorkerError):
            return f"{type(error).__name__}: {error}"
        codes = str(error).partition("{")[2].partition("}")[0]
        return f"Its worker died{f' of {codes}' if codes else ''}. Memory may have run out."

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)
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
        """Prefers cores that no other sweep has claimed, so that two do not crowd the same ones."""
        allowed, folder = _process.cores(), _process.cache_folder("cores")
        free: list[int] = []
        for core in allowed:
            if folder and len(free) < count:
                with contextlib.suppress(OSError):  # Claimed, or no locks on this file system.
                    claim = filelock.FileLock(folder / f"{socket.gethostname()}-{core}", timeout=0)
                    claim.acquire()
                    self._claims.append(claim)
                    free.append(core)
        order = free + [core for core in allowed if core not in free]
        return [order[slot % len(order)] if order else None for slot in range(count)]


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
