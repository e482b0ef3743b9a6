"""A lock for objects that can be pickled."""

import threading
from collections.abc import Callable


class ReentrantLock:
    """A pickled or deep-copied lock is a new, released one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ReentrantLock, ()

    def run_locked[T](self, operation: Callable[[], T]) -> T:
        with self._lock:
            return operation()
