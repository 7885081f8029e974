"""The cores and memory that this job may use, and a thread pool that respects them."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from itertools import islice
from math import ceil, inf, prod
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from emulator.core.arrays import Array
from emulator.core.messages import EmulatorError, byte_size

T = TypeVar("T")
R = TypeVar("R")
CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
SPARE_THREADS = 16
MEBIBYTE = 2**20  # Slurm's unit of memory
CACHE_LINE = 64  # bytes; vector instructions are quickest on arrays that start at a multiple

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def _numbers(path: Path) -> list[int]:
    """Read a cgroup file. One that is absent or says 'max' sets no limit."""
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup folders (v1 and v2) and their parents, whose limits also bind."""
    with suppress(OSError, ValueError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            for mount in _mounts(controller, controllers):
                yield from (CGROUP_ROOT / mount / part for part in (own, *own.parents))


def _mounts(controller: str, controllers: str) -> set[str]:
    """Name the folders that may hold a hierarchy's files, if it has this controller."""
    if not controllers:
        return {""}  # version 2 has one hierarchy for everything
    names = controllers.split(",")
    if controller not in names:
        return set()
    # Some kernels list "cpuacct,cpu" for what is mounted as "cpu,cpuacct", or linked as "cpu".
    return {controller, ",".join(names), ",".join(reversed(names))}


def _setting(name: str) -> int:
    """Read a whole number from the environment, or 0 if there is none."""
    value = os.environ.get(name, "")
    return int(value) if value.isdecimal() else 0


def available_cores() -> int:
    """Return the least of the affinity, the cgroup quota, Slurm's share and EMULATOR_THREADS."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [own or 1, _setting("SLURM_CPUS_PER_TASK"), _setting("EMULATOR_THREADS")]
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or (
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
        if len(quota) == 2:
            allowed, period = quota  # microseconds of CPU time in each period
            limits.append(ceil(allowed / period))
    return min(limit for limit in limits if limit > 0)


def available_memory() -> float:
    """Return the least of the machine's memory, the cgroup limit, Slurm's share and `ulimit`."""
    limits: list[float] = [inf, _slurm_memory(), _room_under_ulimit()]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _cgroups("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def _room_under_ulimit() -> float:
    """Return the bytes left of a limit on the address space, much of which libraries take."""
    with suppress(ImportError):  # Windows has no such limit
        import resource

        limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if limit != resource.RLIM_INFINITY:
            pages = _numbers(Path("/proc/self/statm"))[:1]
            return max(limit - sum(pages) * resource.getpagesize(), 1)
    return inf


def _slurm_memory() -> int:
    """Return the bytes that Slurm gave this job on this node, or 0 if it does not say."""
    cpus = _setting("SLURM_CPUS_ON_NODE") or _setting("SLURM_CPUS_PER_TASK") or 1
    return MEBIBYTE * (_setting("SLURM_MEM_PER_NODE") or _setting("SLURM_MEM_PER_CPU") * cpus)


def check_memory(needed: float, what: str, way_out: str) -> None:
    """Refuse at once what would otherwise end in swapping or a kill."""
    memory = available_memory()
    if needed > 0.9 * memory:
        raise EmulatorError(
            f"{what} needs {byte_size(needed)} of memory, and this job has {byte_size(memory)} "
            f"in all. {way_out}"
        )


def thread_count(threads: int | None = None) -> int:
    """Return how many threads to use: those asked for, within any `thread_limit`."""
    limit = _thread_limit.get()
    if threads is None:
        return limit or available_cores()
    if not (isinstance(threads, Integral) and threads >= 1):
        raise EmulatorError(f"threads must be a whole number from 1, not {threads!r}.")
    # Far more threads than cores gain nothing, and each has its own scratch arrays.
    return min(int(threads), limit or (os.cpu_count() or 1) + SPARE_THREADS)


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Give every Pool made inside the block this many threads at most, and by default.

    So a user's `threads` reaches reading and saving without being handed down. None sets no limit.
    """
    token = _thread_limit.set(_thread_limit.get() if threads is None else thread_count(threads))
    try:
        yield
    finally:
        _thread_limit.reset(token)


class Pool:
    """Threads for one piece of work. None outlives the `with` block, so a later fork is safe.

    A pool that one of its tasks makes has no more threads than this one.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = thread_count(threads)
        self._executor = ThreadPoolExecutor(self.threads, "emulator", limit_this_thread)
        self._buffers: dict[tuple[int, str, str], Array] = {}
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the work that has not begun, wait for the rest, and free the scratch arrays."""
        self._closed = True
        self._executor.shutdown(cancel_futures=True)
        self._buffers.clear()

    def scratch(self, name: str, shape: tuple[int, ...], dtype: str = "f4") -> Array:
        """Return the calling thread's own reusable array of that name."""
        key = (threading.get_ident(), name, dtype)
        size = prod(shape)
        if key not in self._buffers or self._buffers[key].size < size:
            self._buffers[key] = _aligned(size, np.dtype(dtype))
        return self._buffers[key][:size].reshape(shape)

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield results in order, working only a little ahead so that memory stays bounded."""
        task = partial(self._within_limit, function)
        if self.threads == 1:
            yield from map(task, items)
            return
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(self._executor.submit(task, item))
            if len(pending) > 2 * self.threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def each(self, function: Callable[[T], object], items: Iterable[T]) -> None:
        """Call `function` on every item for its effect.

        The threads help themselves: waking the caller for each item takes a core from them.
        """
        rest = iter(items)
        lock = threading.Lock()
        failed = threading.Event()

        def work(_thread: int) -> None:
            try:
                while not failed.is_set():
                    with lock:
                        taken = list(islice(rest, 1))
                    if not taken:
                        return
                    if self._closed:
                        raise CancelledError
                    function(taken[0])
            except BaseException:
                failed.set()
                raise

        list(self.map(work, range(self.threads)))

    def _within_limit(self, function: Callable[[T], R], item: T) -> R:
        with thread_limit(self.threads):
            return function(item)


def _aligned(size: int, dtype: np.dtype[np.generic]) -> Array:
    """Return an empty array of `size` values that starts on a cache line."""
    length = size * dtype.itemsize
    memory = np.empty(length + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + length].view(dtype)


# Hold BLAS to one thread while our own threads use it, and then put it back as it was.
#
# Otherwise each of our threads would start a BLAS thread for every core. Apple's Accelerate, which
# NumPy uses on recent macOS, cannot be limited in this way and is left as it is.


@cache
def _libraries(per_thread: bool) -> Any:
    """Find the loaded BLAS libraries whose limit belongs to a thread, or else to the process.

    MKL, and OpenBLAS built on OpenMP, are of the first kind.
    """
    found = ThreadpoolController().select(user_api="blas")  # takes milliseconds

    def is_per_thread(library: dict[str, Any]) -> bool:
        kind = library["internal_api"]
        return bool(
            kind == "mkl" or (kind == "openblas" and library["threading_layer"] == "openmp")
        )

    paths = [lib["filepath"] for lib in found.info() if is_per_thread(lib) == per_thread]
    return found.select(filepath=paths)


def limit_this_thread() -> None:
    """Limit the calling thread for good. It must be our own, so that nothing needs restoring."""
    _libraries(per_thread=True).limit(limits=1)


class _SharedLimit:
    """The first holder sets the process's limit and the last restores it, on whichever threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit = _libraries(per_thread=False).limit(limits=1)
                self._let_go()
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()

    def _restore(self) -> None:
        self._limit.restore_original_limits()
        self._let_go()

    def _let_go(self) -> None:
        """Let other threads change the limit again.

        Once a thread has set a limit, threadpoolctl ignores all others until that thread leaves
        a `with` block. So enter and leave one that changes nothing.
        """
        with _libraries(per_thread=False).limit():
            pass

    def forget_holders(self) -> None:
        """A forked child has none of the threads that held the lock or the limit."""
        if self._holders:
            self._restore()
        self._lock = threading.Lock()
        self._holders = 0


_shared = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.forget_holders)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Inside the block, a matrix product runs on the thread that calls it, and no others."""
    with _shared, _libraries(per_thread=True).limit(limits=1):
        yield
