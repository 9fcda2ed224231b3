"""The future of a call or a command."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Callable, TypeVar

T = TypeVar("T")


class TaskFuture(Future[T]):
    #: Its task's id, as `hqt list` and `hqt cat` have it. None until the run has stored the task.
    task: int | None = None

    def __init__(self, withdraw: Callable[[TaskFuture[T]], None], is_call: bool) -> None:
        super().__init__()
        self.is_call = is_call
        self._withdraw = withdraw
        # `Future` lets each of its changes of state be made only once.
        self._is_claimed = False

    def cancel(self) -> bool:
        if not super().cancel():
            return False
        self.claim()
        self._withdraw(self)
        return True

    def claim(self) -> bool:
        """Makes it running, unless it is cancelled. Either way, those who wait for it are told."""
        with self._condition:
            if not self._is_claimed:
                self._is_claimed = True
                self.set_running_or_notify_cancel()
            return not self.cancelled()

    def succeed(self, value: T) -> None:
        if self.claim():
            self.set_result(value)

    def fail(self, error: BaseException) -> None:
        if self.claim():
            self.set_exception(error)
