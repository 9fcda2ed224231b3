"""Settles a future by its task's `ended` event."""

from __future__ import annotations

import base64
import pickle
import shlex
from pathlib import Path
from typing import Any

from .errors import TaskFailed
from .future import TaskFuture
from .packing import exception_in


def settle(future: TaskFuture[Any], end: dict[str, Any], run: Path) -> None:
    has_succeeded = end["state"] == "succeeded"
    if "value" not in end:
        if has_succeeded:
            future.succeed(None)
        elif end["state"] != "cancelled" or not future.cancel():
            future.fail(failure(end, run))
    elif end["value"] is None:
        future.fail(TaskFailed(f"the value of task {end['task']} in {run} is damaged. Submit the call again"))
    elif not has_succeeded:
        future.fail(exception_in(base64.b64decode(end["value"])))
    else:
        try:
            value = pickle.loads(base64.b64decode(end["value"]))
        except BaseException as error:
            future.fail(error)
        else:
            future.succeed(value)


def failure(end: dict[str, Any], run: Path) -> TaskFailed:
    message = f"task {end['task']}"
    if end["node"] is not None:
        message += f" on {end['node']}"
    message += f": {end['cause'] or end['state']}"
    if end["node"] is not None:
        message += f". See: hqt cat {shlex.quote(str(run))} {end['task']} --stderr"
    return TaskFailed(message, end["exit_code"], end["signal"])
