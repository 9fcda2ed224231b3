"""What a future raises, beside the exceptions of its own function."""

from __future__ import annotations

from concurrent.futures import BrokenExecutor


class TaskFailed(Exception):
    """A task has ended badly without raising anything: by a signal, a limit, or a command's exit status."""

    def __init__(self, message: str, exit_code: int | None = None, signal: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.signal = signal


class DependencyFailed(Exception):
    """A future that this one waits for has failed or was cancelled. Its exception is the `__cause__`."""


class RunEnded(BrokenExecutor):
    """The run could not start, or has ended before this task did."""


class RemoteTraceback(Exception):
    """The `__cause__` of a function's exception, with the traceback that it had in its worker."""
