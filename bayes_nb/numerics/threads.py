"""The thread pool that runs kernels on chunks of rows.

Numba's thread pools are unsafe either under `fork` or under concurrent callers. Kernels that release the
GIL, on a standard pool that lives for one call, are safe under both. Locks are stored by process ID, so a
forked child never waits for a lock that a thread of its parent held.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator, suppress
from functools import cached_property
from itertools import pairwise
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

import numba
import numpy as np

_MAX_THREADS_WITHOUT_WARM_UP = 2
_MAX_UNTIMED_CHUNK_COUNT = 8
_MIN_PARALLEL_SECONDS = 0.003
_thread_state = threading.local()
_locks_by_process: dict[int, WeakKeyDictionary[Any, threading.Lock]] = {}


def get_thread_count() -> int:
    """Return the number of usable cores, or `OMP_NUM_THREADS`, which joblib and Dask set in their workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(limit)) if limit.isdigit() else numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def get_lock(owner: Any) -> threading.Lock:
    """Return the lock that guards updates of `owner`. It is stored here, since a lock cannot be pickled."""
    locks = _locks_by_process.setdefault(os.getpid(), WeakKeyDictionary())
    return locks.setdefault(owner, threading.Lock())


class _BlasThreadLimit(ContextDecorator):
    """Limit BLAS to one thread, since its idle threads busy-wait and starve the pool.

    The limit applies to the whole process, so it is reference-counted.
    """

    def __init__(self) -> None:
        self._reference_counts: dict[int, int] = {}  # by process ID

    @cached_property
    def _controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with get_lock(self):
            reference_count = self._reference_counts.get(os.getpid(), 0)
            if not reference_count:
                self._limiter = self._controller.limit(limits=1)
            self._reference_counts[os.getpid()] = reference_count + 1

    def __exit__(self, *_: object) -> None:
        with get_lock(self):
            reference_count = self._reference_counts.pop(os.getpid(), 1) - 1
            if reference_count:
                self._reference_counts[os.getpid()] = reference_count
            else:
                self._limiter.restore_original_limits()


single_blas_thread = _BlasThreadLimit()


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function` of each item, in order. A nested call runs serially on its worker thread."""
    is_serial = len(items) < 2 or getattr(_thread_state, "is_worker", False)
    if is_serial or (worker_count := min(len(items), get_thread_count())) < 2:
        return [function(item) for item in items]
    futures: list[Future[R]] = [Future() for _ in items]
    queue = deque(zip(items, futures, strict=True))

    def drain_queue() -> None:
        _thread_state.is_worker = True
        with suppress(IndexError):  # the queue is empty
            while True:
                item, future = queue.popleft()
                try:
                    future.set_result(function(item))
                except BaseException as error:
                    future.set_exception(error)
                    queue.clear()
        _thread_state.is_worker = False

    # The calling thread is a worker too, so a short job does not wait for other threads to start.
    with single_blas_thread, ThreadPoolExecutor(worker_count - 1) as pool:
        for _ in range(worker_count - 1):
            pool.submit(drain_queue)
        drain_queue()
    return [future.result() for future in futures]


def split_row_range(row_count: int, chunks_per_row: float) -> list[slice]:
    """Return about `row_count * chunks_per_row` consecutive slices of equal length."""
    chunk_count = min(row_count, int(row_count * chunks_per_row) + 1)
    if chunk_count == 1:
        return [slice(0, row_count)]
    chunk_count -= chunk_count % 2  # an odd count would leave one of two cores idle during the last chunk
    bounds = (row_count * index // chunk_count for index in range(chunk_count + 1))
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def map_row_chunks(
    function: Callable[[slice], np.ndarray], chunks: list[slice], *, time_first_chunk: bool = False
) -> np.ndarray:
    """Return `function` of consecutive `chunks` of rows, concatenated without a second copy in memory.

    With `time_first_chunk`, a job whose first chunk is fast runs serially, since threads would slow it
    down on busy cores.
    """
    if len(chunks) == 1:
        return function(chunks[0])
    out: Any = None
    lock = threading.Lock()

    def fill_chunk(rows: slice) -> None:
        nonlocal out
        result = function(rows)
        with lock:
            out = np.empty((chunks[-1].stop, *result.shape[1:]), result.dtype) if out is None else out
        out[rows] = result

    if time_first_chunk and len(chunks) > _MAX_UNTIMED_CHUNK_COUNT:
        with single_blas_thread:
            start = perf_counter()
            fill_chunk(chunks[0])
            if (perf_counter() - start) * len(chunks) > _MIN_PARALLEL_SECONDS:
                map_in_threads(fill_chunk, chunks[1:])
            else:
                for rows in chunks[1:]:
                    fill_chunk(rows)
        return out
    if min(len(chunks), get_thread_count()) > _MAX_THREADS_WITHOUT_WARM_UP:
        function(slice(0, 1))  # otherwise every thread would build the same lookup tables
    map_in_threads(fill_chunk, chunks)
    return out
