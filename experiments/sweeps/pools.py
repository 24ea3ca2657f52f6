"""Where runs train: in worker processes, on a Dask cluster, or in this process.

Importing this module does not import JAX, so that a process can be readied first.
"""

import contextlib
import functools
import gc
import importlib.util
import os
import pickle
import signal
import socket
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol

import cloudpickle
import filelock
import loky
import platformdirs
import psutil

from ...checks import memory
from ...formats import locks

_CACHE_BYTES = 2**30
_MAX_GROWTH = memory.GB  # Of a worker, since its first call.
_MOST_WORKERS = 10_000
PAUSED_AT = 0.8  # The share of its memory limit at which Dask pauses a worker.
_PATIENCE_SECONDS = 15
_PAUSED = (
    "They are near their memory limit: restart them with a higher --memory-limit, such as 2GB. "
    "The same command resumes."
)


class Pool(Protocol):
    def workers(self) -> Sequence[Any]:
        """Names those that it has just now. Each takes one call at a time."""

    def renew(self, worker: Any) -> None:
        """Readies a worker for new runs. It may forget all earlier ones."""
        return

    def submit(self, worker: Any, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """The future raises if the worker is lost."""

    def close(self) -> None:
        """Drops what is still running."""


class Here(Pool):
    """Works in this process, for a run alone or on an accelerator. `beside_others`, in a thread."""

    def __init__(self, beside_others: bool = False) -> None:
        self._thread = ThreadPoolExecutor(1) if beside_others else None

    def workers(self) -> Sequence[Any]:
        return [0]

    def submit(self, worker: Any, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._thread:
            return self._thread.submit(function, *arguments)
        future: Future[Any] = Future()
        future.set_result(function(*arguments))
        return future

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()


class Workers(Pool):
    """Fresh interpreters, never forks. The death of one costs only the runs that it had."""

    def __init__(self, count: int) -> None:
        self._claims: list[filelock.BaseFileLock] = []
        self._cores = self._choose_cores(count)
        self._workers: dict[int, _Worker] = {}
        self._waiters = ThreadPoolExecutor(count)
        self._bytes_each = memory.total() / count

    def workers(self) -> Sequence[Any]:
        return range(len(self._cores))

    def renew(self, worker: int) -> None:
        if worker in self._workers and not self._workers[worker].is_fit(self._bytes_each):
            self._workers.pop(worker).stop()
        if worker not in self._workers:
            self._workers[worker] = _Worker(self._cores[worker])

    def submit(self, worker: int, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        request = cloudpickle.dumps((function, arguments))
        return self._waiters.submit(self._workers[worker].call, request)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()
        self._waiters.shutdown()
        for claim in self._claims:
            claim.release()

    def _choose_cores(self, count: int) -> list[int | None]:
        """Takes idle cores that no other sweep has claimed. Workers beyond those are not pinned."""
        load = dict(enumerate(psutil.cpu_percent(interval=0.1, percpu=True)))
        idle_first = sorted(cores(), key=lambda core: load.get(core, 0))
        claimed = filter(self._claim, idle_first)
        return [next(claimed, None) for _ in range(count)]

    def _claim(self, core: int) -> bool:
        if folder := cache_folder("cores"):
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
        if not self._workers or min(len(self._workers.workers()), batches) != count:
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
        self._process = context.Process(target=_serve, args=arguments, env=env)
        self._process.start()
        theirs.close()
        self._handle, self._first_size, self._size = psutil.Process(self._process.pid), 0, 0

    def call(self, request: bytes) -> Any:
        try:
            self._pipe.send_bytes(request)
            error, result, size = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(timeout=10)
            code = self._process.exitcode or 0
            cause = f" of {signal.Signals(-code).name}" if -code in list(signal.Signals) else ""
            error, size = f"Its worker died{cause}. Memory may have run out.", 0
        self._first_size, self._size = self._first_size or size, size
        if error:
            raise RuntimeError(error)
        return result

    def is_fit(self, share: float) -> bool:
        """It grows with each program that it compiles, and may not outgrow its `share` of bytes."""
        return self._process.is_alive() and self._size < min(self._first_size + _MAX_GROWTH, share)

    def stop(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self._handle, *self._handle.children(recursive=True)]:
                process.kill()
        self._process.join()


class Cluster(Pool):
    """Dask's workers, by their addresses."""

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
        self._waiters = ThreadPoolExecutor(_MOST_WORKERS)
        self._calls: dict[str, Any] = {}
        self._moved_at = time.monotonic()

    def workers(self) -> Sequence[Any]:
        """A paused one counts as lost, as the memory it has taken is none of Dask's to free."""
        statuses = {address: x["status"] for address, x in self._workers().items()}
        running = [address for address, status in statuses.items() if status == "running"]
        for address in self._calls.keys() - running:
            self._calls.pop(address).cancel()
        if paused := "paused" in statuses.values():
            warnings.warn(
                f"Dask has paused workers, which get no more runs. {_PAUSED}", stacklevel=1
            )
        elif not running:
            warnings.warn(f"Waiting for workers to join {self._address}.", stacklevel=1)
        if running or not paused:
            self._moved_at = time.monotonic()
        elif time.monotonic() > self._moved_at + _PATIENCE_SECONDS:
            raise MemoryError(f"The runs that are left wait for paused workers. {_PAUSED}")
        return running

    def memory_limit(self) -> int | None:
        """Returns the bytes that the largest worker may take, if every worker has a limit."""
        limits = [worker["memory_limit"] for worker in self._workers().values()]
        return max(limits) if limits and all(limits) else None

    def _workers(self) -> dict[str, dict[str, Any]]:
        try:
            self._client.nthreads()  # Unlike the next call, it raises if the scheduler has gone.
            return self._client.scheduler_info(n_workers=-1)["workers"]
        except Exception as error:
            raise OSError(f"Lost the Dask scheduler at {self._address}: {error}") from error

    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with warnings.catch_warnings():
            # Scattering checkpoints and MNIST, as Dask advises, would lose them with a worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            call = self._client.submit(_Call(function, arguments), workers=[worker], pure=False)
        self._calls[worker] = call
        return self._waiters.submit(_result_of, call)

    def close(self) -> None:
        self._client.close()
        self._waiters.shutdown(wait=False)


def _result_of(call: Any) -> Any:
    try:
        return call.result()
    except BaseException as error:
        raise RuntimeError(
            f"Its Dask worker was lost ({type(error).__name__}: {error})."
        ) from error


class _Call:
    """Hides the arguments from Dask, which would walk them and rebuild any dataclass it finds.

    They are unpacked only once the worker is set up, as an array among them would start JAX.
    """

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._request, self.__name__ = cloudpickle.dumps((function, arguments)), function.__name__

    def __call__(self) -> Any:
        keep_to_cpu()
        function, arguments = cloudpickle.loads(self._request)
        return function(*arguments)


def cache_folder(name: str) -> Path | None:
    """Returns a folder in the user's cache, or None if that cannot be written and locked."""
    return _usable(platformdirs.user_cache_path("bsuite-zoo") / name)


def _usable(folder: Path) -> Path | None:
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if locks.are_supported(folder):
            return folder
    return None


@functools.cache
def configure_jax() -> None:
    """Takes effect only if JAX has not computed anything yet."""
    import jax

    share_accelerators()
    # XLA splits large sums among its threads, so their number would change the rounding. But an
    # accelerator's compiler needs them, and then the CPU's runs are in other processes.
    if not may_use_accelerator():
        os.environ["PJRT_NPROC"] = "1"
    chosen = jax.config.values["jax_compilation_cache_dir"]
    limited = jax.config.values["jax_compilation_cache_max_size"] != -1
    if chosen and ("://" in chosen or limited or "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ):
        return  # The user manages this cache.
    # In a folder of our own, as the limit would evict other programs' entries too.
    folder = _usable(Path(chosen, "bsuite-zoo")) if chosen else cache_folder("compiled")
    jax.config.update("jax_compilation_cache_dir", folder and str(folder))
    if folder:
        _drop_unfinished_entries(folder)
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def collect_seldom() -> None:
    """Is for a process of our own. Imports and tracing make many objects, and little garbage."""
    gc.set_threshold(50_000)


def share_accelerators() -> None:
    """Left alone, each process that starts JAX takes three quarters of a GPU's memory at once."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def keep_to_cpu() -> None:
    """Keeps a worker off its machine's accelerator, unless JAX_PLATFORMS names that."""
    import jax

    if not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")


def may_use_accelerator() -> bool:
    """Goes by what is installed, since asking JAX would start it."""
    import jax

    if platforms := jax.config.values["jax_platforms"]:
        return platforms != "cpu"
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def _drop_unfinished_entries(cache: Path) -> None:
    """JAX writes an entry and then its time. One without a time would make it refuse all others."""
    with contextlib.suppress(OSError), filelock.FileLock(cache / ".lockfile", timeout=5):
        for entry in cache.glob("*-cache"):
            if not entry.with_name(f"{entry.name.removesuffix('cache')}atime").exists():
                entry.unlink()


def cores() -> list[int]:
    """Returns the cores that this process may use, or none where it cannot be pinned (macOS)."""
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else []


def _serve(pipe: Connection, parent: int, core: int | None) -> None:
    """Is a worker: pinned, deaf to Ctrl-C, and ending when its parent does.

    It answers each (function, arguments) with (error, result, its size in bytes).
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()
    if core is not None:
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            psutil.Process().cpu_affinity([core])
    threading.Thread(target=_exit_after, args=(parent,), daemon=True).start()
    with contextlib.suppress(EOFError, OSError):  # The parent has gone.
        while request := pipe.recv_bytes():
            try:
                function, arguments = pickle.loads(request)
                reply = None, function(*arguments)
            except Exception as error:
                reply = f"{type(error).__name__}: {error}", None  # type: ignore[assignment]
            pipe.send((*reply, memory.in_use()))


def _exit_after(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
