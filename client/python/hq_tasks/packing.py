"""Turns a function and its arguments into the text of a call, and a call's value into its outcome."""

from __future__ import annotations

import base64
import errno
import functools
import hashlib
import io
import logging
import os
import pickle
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from .errors import RemoteTraceback, TaskFailed
from .wire import OBJECTS, Packed, Part, value_of_input

#: From this size on, a part is a file.
LARGE = 64 << 10
#: In a call that is large as a whole, this is enough.
WORTH_SHARING = 8 << 10
UNCHANGING = (str, bytes, tuple, frozenset, type, FunctionType, BuiltinFunctionType, ModuleType)
QUOTA_WAIT_SECONDS = 600

log = logging.getLogger("hq_tasks")


class Objects:
    """The run's folder of large parts."""

    def __init__(self, run: Path) -> None:
        self._folder = run / OBJECTS

    def part(self, data: bytes | memoryview, large: int = LARGE) -> Part:
        if len(data) < large:
            return bytes(data)
        name = hashlib.sha256(data).hexdigest()
        deadline = time.monotonic() + QUOTA_WAIT_SECONDS
        has_warned = False
        while not (self._folder / name).exists():
            try:
                self._write(name, data)
            except OSError as error:
                if error.errno not in (errno.EDQUOT, errno.ENOSPC) or time.monotonic() > deadline:
                    raise
                if not has_warned:
                    log.warning("hqt: waiting for room for an argument in %s: %s", self._folder, error.strerror)
                    has_warned = True
                time.sleep(1)
        return name

    def _write(self, name: str, data: bytes | memoryview) -> None:
        self._folder.mkdir(exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=self._folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, self._folder / name)
        except BaseException:
            os.unlink(draft)
            raise


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves a number in the place of each future, and adds the future to `inputs`."""

    inputs: list[Future[Any]]

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Future):
            self.inputs.append(thing)
            return value_of_input, (len(self.inputs) - 1,)
        return super().reducer_override(thing)


def dump(thing: Any, objects: Objects, inputs: list[Future[Any]]) -> tuple[bytes, list[Part], Pickler]:
    """Stores the large buffers in `thing`, and returns its pickle and them."""
    buffers: list[Part] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) < LARGE:
            return True
        buffers.append(objects.part(view))
        return False

    file = io.BytesIO()
    pickler = Pickler(file, protocol=5, buffer_callback=stays_in_pickle)
    pickler.inputs = inputs
    pickler.dump(thing)
    return file.getvalue(), buffers, pickler


def pack(thing: Any, objects: Objects, inputs: list[Future[Any]]) -> Packed:
    text, buffers, _ = dump(thing, objects, inputs)
    return objects.part(text), buffers


def share_an_object(picklers: list[Pickler]) -> bool:
    """Whether an object that can change is in two of their pickles."""
    seen: set[int] = set()
    for pickler in picklers:
        own = {address for address, (_, thing) in pickler.memo.copy().items() if not isinstance(thing, UNCHANGING)}
        if not seen.isdisjoint(own):
            return True
        seen |= own
    return False


@dataclass
class Function:
    """A function that is pickled, for one call or for all of a `map`."""

    name: str
    packed: Packed
    inputs: list[Future[Any]]

    @classmethod
    def of(cls, function: Any, name: str, objects: Objects) -> Function:
        inputs: list[Future[Any]] = []
        return cls(name, pack(function, objects, inputs), inputs)


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}"


class Call:
    """A call, pickled as it was when it was submitted. Only the values of its `inputs` may be missing."""

    def __init__(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], objects: Objects) -> None:
        self._objects = objects
        self._function = function.packed
        self._names = list(kwargs)
        self.inputs = list(function.inputs)
        values = [*args, *kwargs.values()]
        text, buffers, _ = dump(values, objects, self.inputs)
        if len(text) >= LARGE:
            # Each by itself, since other calls may have one of them too.
            inputs = list(function.inputs)
            each = [dump([value], objects, inputs) for value in values]
            if not share_an_object([pickler for _, _, pickler in each]):
                self.inputs = inputs
                self._arguments = [(objects.part(text, WORTH_SHARING), buffers) for text, buffers, _ in each]
                return
        self._arguments = [(objects.part(text), buffers)]

    def text(self) -> str:
        """All of its inputs must have succeeded."""
        values = [pack(future.result(), self._objects, []) for future in self.inputs]
        whole = pickle.dumps((self._function, self._arguments, self._names, values))
        return base64.b64encode(pickle.dumps(self._objects.part(whole))).decode()


def exception_in(value: bytes) -> BaseException:
    """The exception of a call that has raised one."""
    pickled, text = pickle.loads(value)
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = TaskFailed(f"the function has raised an exception that cannot be pickled: {text.splitlines()[-1]}")
    # Even if its class is frozen.
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"\n{text.rstrip()}"))
    return error
