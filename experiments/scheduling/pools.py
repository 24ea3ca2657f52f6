"""Where legs run: in worker processes, on a Dask cluster, or in this process."""

import contextlib
import os
import signal
import socket
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Protocol

import cloudpickle
import filelock
import loky
import psutil

from . import processes

_MAX_GROWTH = 10**9  # A worker that has gained more bytes since its first leg is replaced.
PAUSED_AT = 0.8  # The share of its memory limit at which Dask pauses a worker.
_PATIENCE_SECONDS = 15
_PAUSED = (
    "They are near their memory limit: restart them with a higher --memory-limit, such as 2GB. "
    "The same command resumes."
)


class Pool(Protocol):
    def capacity(self) -> int:
        """Returns how many calls can run at once just now."""

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]: ...

    def explain(self, error: BaseException) -> str:
        """Words the exception of a call that never returned."""

    def close(self) -> None:
        """Drops what is still running."""


class Here:
    """Does the work at once, in this process: for a single run, or on an accelerator."""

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
    """Fresh interpreters, never forks. The death of one costs only the call that it had."""

    def __init__(self, count: int) -> None:
        self._claims: list[filelock.BaseFileLock] = []
        self._cores = self._choose_cores(count)
        self._workers: dict[int, _Worker] = {}
        self._latest: dict[int, Future[Any]] = {}
        self._waiters = ThreadPoolExecutor(count)

    def capacity(self) -> int:
        return len(self._cores)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        slots = range(len(self._cores))
        slot = next(i for i in slots if i not in self._latest or self._latest[i].done())
        if slot in self._workers and not self._workers[slot].is_fit():
            self._workers.pop(slot).stop()
        if slot not in self._workers:
            self._workers[slot] = _Worker(self._cores[slot])
        request = cloudpickle.dumps((function, arguments))
        self._latest[slot] = self._waiters.submit(self._workers[slot].call, request)
        return self._latest[slot]

    def explain(self, error: BaseException) -> str:
        return str(error)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()
        self._waiters.shutdown()
        for claim in self._claims:
            claim.release()

    def _choose_cores(self, count: int) -> list[int | None]:
        """Takes idle cores that no other sweep has claimed. Workers beyond those are not pinned."""
        load = dict(enumerate(psutil.cpu_percent(interval=0.1, percpu=True)))
        idle_first = sorted(processes.cores(), key=lambda core: load.get(core, 0))
        claimed = filter(self._claim, idle_first)
        return [next(claimed, None) for _ in range(count)]

    def _claim(self, core: int) -> bool:
        if folder := processes.cache_folder("cores"):
            self._claims.append(filelock.FileLock(folder / f"{socket.gethostname()}-{core}"))
            try:
                self._claims[-1].acquire(timeout=0)
            except OSError as error:
                return not isinstance(error, filelock.Timeout)
        return True


class Reserve:
    """Keeps workers, and so what they have compiled, from one plan to the next."""

    def __init__(self) -> None:
        self._workers: Workers | None = None

    def workers(self, count: int, batches: int) -> Workers:
        """More than `count` will do if there are too few batches to put them to work."""
        if not self._workers or min(self._workers.capacity(), batches) != count:
            self.close()
            self._workers = Workers(count)
        return self._workers

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        self._workers = None


class _Worker:
    """A process, and the only other end of its pipe, so that its death ends any wait for it.

    loky's executor keeps both ends open, and a message that a death cuts short blocks it for good.
    """

    def __init__(self, core: int | None) -> None:
        context = loky.backend.get_context("loky")
        self._pipe, theirs = context.Pipe()
        # BLAS's threads spin while they wait for each other, which takes long on busy cores.
        env = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")}
        arguments = theirs, os.getpid(), core
        self._process = context.Process(target=processes.serve, args=arguments, env=env)
        self._process.start()
        theirs.close()
        self._handle, self._first_size, self._growth = psutil.Process(self._process.pid), 0, 0

    def call(self, request: bytes) -> Any:
        try:
            self._pipe.send_bytes(request)
            error, result, size = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(timeout=10)
            code = self._process.exitcode or 0
            cause = f" of {signal.Signals(-code).name}" if -code in list(signal.Signals) else ""
            error, size = f"Its worker died{cause}. Memory may have run out.", 0
        self._first_size = self._first_size or size
        self._growth = size - self._first_size
        if error:
            raise RuntimeError(error)
        return result

    def is_fit(self) -> bool:
        return self._process.is_alive() and self._growth < _MAX_GROWTH

    def stop(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self._handle, *self._handle.children(recursive=True)]:
                process.kill()
        self._process.join()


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
        self._moved_at = time.monotonic()

    def capacity(self) -> int:
        """A paused worker stays so, as the memory that it has taken is none of Dask's to free."""
        workers = self._workers()
        running = [worker for worker in workers if worker["status"] == "running"]
        paused = [worker for worker in workers if worker["status"] == "paused"]
        if paused:
            warnings.warn(
                f"Dask has paused workers, which get no more runs. {_PAUSED}", stacklevel=1
            )
        elif not running:
            warnings.warn(f"Waiting for workers to join {self._address}.", stacklevel=1)
        blocked = paused and (not running or _count_tasks(paused, "ready"))
        if not blocked or _count_tasks(workers, "executing"):
            self._moved_at = time.monotonic()
        elif time.monotonic() > self._moved_at + _PATIENCE_SECONDS:
            raise MemoryError(f"The runs that are left wait for paused workers. {_PAUSED}")
        return len(running)

    def memory_limit(self) -> int | None:
        """Returns the bytes that the largest worker may take, if every worker has a limit."""
        limits = [worker["memory_limit"] for worker in self._workers()]
        return max(limits) if limits and all(limits) else None

    def _workers(self) -> list[dict[str, Any]]:
        try:
            self._client.nthreads()  # Unlike the next call, it raises if the scheduler has gone.
            return list(self._client.scheduler_info(n_workers=-1)["workers"].values())
        except Exception as error:
            raise OSError(f"Lost the Dask scheduler at {self._address}: {error}") from error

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


def _count_tasks(workers: list[dict[str, Any]], state: str) -> int:
    return sum(worker["metrics"].get("task_counts", {}).get(state, 0) for worker in workers)


class _Call:
    """Hides the arguments from Dask, which would walk them and rebuild any dataclass it finds.

    They are unpacked only once the worker is set up, as an array among them would start JAX.
    """

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._request, self.__name__ = cloudpickle.dumps((function, arguments)), function.__name__

    def __call__(self) -> Any:
        processes.keep_to_cpu()
        function, arguments = cloudpickle.loads(self._request)
        return function(*arguments)
