"""Control of the BLAS thread pools."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

_lock = threading.Lock()
_callers = 0
# The user's sizes of the pools that all threads share, which wait for the last caller to leave.
_to_restore: dict[LibController, int] = {}
# The pools that turned out to have a size for each thread, as those of OpenMP do.
_per_thread: set[LibController] = set()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Run BLAS on one thread, and restore the user's setting when the last caller leaves, in whichever thread.

    NumPy and SciPy each bring a thread pool. Alternating between the two on small matrices is several
    times slower than using neither.
    """
    global _callers
    with _lock:
        sizes = {pool: size for pool in _controller().lib_controllers if (size := pool.num_threads or 1) > 1}
        # An earlier caller has lowered every pool that the threads share.
        _per_thread.update(sizes if _callers else ())
        _resize(dict.fromkeys(sizes, 1))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            _resize({pool: size for pool, size in sizes.items() if pool in _per_thread})
            _to_restore.update({pool: size for pool, size in sizes.items() if pool not in _per_thread})
            if not _callers:
                _resize(_to_restore)
                _to_restore.clear()


def _resize(sizes: Mapping[LibController, int]) -> None:
    if not sizes:
        return
    for pool, size in sizes.items():
        pool.set_num_threads(size)
    # threadpoolctl 3.8 now ignores all other threads, until this one has left a block of limits.
    with _controller().limit(limits=None):
        pass
