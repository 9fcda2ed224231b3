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
    if end["state"] == "cancelled" and future.cancel():
        return
    try:
        value = value_of(end, future.is_call, run)
    except BaseException as error:
        future.fail(error)
    else:
        future.succeed(value)


def value_of(end: dict[str, Any], is_call: bool, run: Path) -> Any:
    has_succeeded = end["state"] == "succeeded"
    if end.get("value") is not None:
        value = base64.b64decode(end["value"])
        if has_succeeded:
            return pickle.loads(value)
        raise exception_in(value)
    if not has_succeeded:
        raise failure(end, run)
    if is_call:
        raise TaskFailed(f"the stored value of task {end['task']} in {run} is damaged. Run the script again")
    return None


def failure(end: dict[str, Any], run: Path) -> TaskFailed:
    place = "" if end["node"] is None else f" on {end['node']}"
    cause = end["cause"] or end["state"]
    if cause.startswith("killed by"):
        # What follows is only the last line of Python's dump of its stack.
        cause = cause.partition(": ")[0]
    message = f"task {end['task']}{place}: {cause}. See: hqt why {shlex.quote(str(run))} {end['task']}"
    return TaskFailed(message, end["exit_code"], end["signal"])
