"""Transactions for data that is modified in place."""

from collections.abc import Callable
from functools import partial

from tabseq.locking import ReentrantLock


class UndoLog:
    """Reverts the changes of an operation that raises, at a cost proportional to those changes.

    An interrupt can arrive between any two statements, also during a rollback. Each undo action is therefore recorded
    before its change, and must be idempotent and correct whether or not that change was made.

    Transactions and reads exclude one another, so several threads may call them.
    """

    def __init__(self) -> None:
        self._actions: list[Callable[[], object]] = []  # of the running transaction
        self._pending_actions: list[Callable[[], object]] = []  # of an unfinished rollback
        self._lock = ReentrantLock()

    def record_action[**P](self, action: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        self._actions.append(partial(action, *args, **kwargs))

    def run_exclusively[T](self, operation: Callable[[], T]) -> T:
        """Return the result of `operation`, which sees the changes of complete transactions only."""

        def run_operation() -> T:
            self._finish_rollback()  # a second interrupt may have stopped one
            return operation()

        return self._lock.run_locked(run_operation)

    def run_transaction[T](self, operation: Callable[[], T]) -> T:
        """Return the result of `operation`. If it raises, revert its changes first."""
        return self.run_exclusively(partial(self._run_reversibly, operation))

    def _run_reversibly[T](self, operation: Callable[[], T]) -> T:
        actions = self._actions = []
        try:
            result = operation()
            self._actions = []
            return result
        except BaseException:
            self._pending_actions = actions
            self._finish_rollback()
            raise

    def _finish_rollback(self) -> None:
        while self._pending_actions:
            self._pending_actions[-1]()
            self._pending_actions.pop()
