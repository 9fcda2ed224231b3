"""The interpreter that lasts on a node, and serves one call after another. docs/api.md has the protocol."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import faulthandler
import functools
import io
import os
import pickle
import random
import resource
import struct
import sys
import traceback
from typing import Any, TextIO

import cloudpickle

from .wire import MAX_VALUE, class_of_script, inputs, read_part, unpack

HEAD = struct.Struct("<4Q")
OF_THE_PLACE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "OMP_NUM_THREADS")
RUN = os.environ.get("HQT_RUN", "")


class ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type) and thing.__module__ == "__main__" and "." not in thing.__qualname__:
            return class_of_script, (thing.__qualname__, cloudpickle.dumps(thing))
        return super().reducer_override(thing)


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    ValuePickler(file, protocol=5).dump(value)
    return file.getvalue()


def read_call(line: bytes) -> functools.partial[Any]:
    function, arguments, names, futures = pickle.loads(read_part(RUN, pickle.loads(base64.b64decode(line))))
    inputs[:] = [unpack(RUN, value) for value in futures]
    function = unpack(RUN, function)
    values = [value for stretch in arguments for value in unpack(RUN, stretch)]
    inputs.clear()
    positional = len(values) - len(names)
    return functools.partial(function, *values[:positional], **dict(zip(names, values[positional:])))


def reseed() -> None:
    """Without this, a call that seeds a generator would decide what the worker's next call draws."""
    random.seed(os.urandom(16))
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(int.from_bytes(os.urandom(4), "little"))
    if "torch" in sys.modules:
        sys.modules["torch"].seed()


def describe(error: BaseException, stage: str | None) -> bytes:
    """The value of a call that has failed. Its traceback is also its error output, and so its cause."""
    frames = error.__traceback__.tb_next if error.__traceback__ else None
    text = "".join(traceback.format_exception(type(error), error, frames))
    if stage is not None:
        text = f"{stage} on {os.environ.get('HQT_NODE')}:\n{text}"
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="backslashreplace"))
    try:
        pickled = dumps(error)
    except Exception:
        pickled = None
    return pickle.dumps((pickled, text))


def serve(line: bytes) -> tuple[int, bytes]:
    stage: str | None = "The function and its arguments cannot be loaded"
    try:
        call = read_call(line)
        reseed()
        stage = None
        result = call()
        stage = "The function's value cannot be pickled"
        value = dumps(result)
        if len(value) > MAX_VALUE:
            raise ValueError("a call's value may have 1 GiB. Write it to a file, and return the path")
        return 0, value
    except BaseException as error:
        return 1, describe(error, stage)


def bind(cpus: str) -> None:
    """A numeric library may have made its threads in an earlier call."""
    wanted = [int(cpu) for cpu in cpus.split(",")]
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), wanted)


def usage() -> tuple[int, int]:
    """CPU time in microseconds, and the most memory in KiB."""
    own = resource.getrusage(resource.RUSAGE_SELF)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = own.ru_utime + own.ru_stime + children.ru_utime + children.ru_stime
    return int(seconds * 1e6), max(own.ru_maxrss, children.ru_maxrss)


def flushed(stream: TextIO, descriptor: int) -> TextIO:
    """The stream for the next call: this one, unless the last call has closed it."""
    try:
        stream.flush()
    except (AttributeError, OSError, ValueError):
        return open(descriptor, "w", closefd=False)
    return stream


def main() -> None:
    executor = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.environ.pop("HQT_TASK_ID", None)
    faulthandler.enable()
    flush_c_streams = ctypes.CDLL(None).fflush
    own_pid = os.getpid()
    folder = os.getcwd()
    reported_micros = 0
    place = {name: os.environ[name] for name in OF_THE_PLACE if name in os.environ}
    bound_to = os.sched_getaffinity(0)

    with open(executor, "rb", closefd=False) as calls, open(executor, "wb") as answers:
        for line in calls:
            start, _, call = line.rpartition(b" ")
            task, attempt, is_pinned, cpus = start.decode().split(" ")
            os.environ["HQ_TASK_ID"] = task
            if os.environ.get("HQ_INSTANCE_ID") != attempt:
                os.environ["HQ_INSTANCE_ID"] = attempt
            # The last call may have changed any of these.
            for name, text in place.items():
                if os.environ.get(name) != text:
                    os.environ[name] = text
            if os.environ.get("HQ_CPUS") != cpus or os.sched_getaffinity(0) != bound_to:
                os.environ["HQ_CPUS"] = cpus
                if is_pinned == "1":
                    bind(cpus)
                bound_to = os.sched_getaffinity(0)

            status, value = serve(call)

            sys.stdout = flushed(sys.stdout, 1)
            sys.stderr = flushed(sys.stderr, 2)
            flush_c_streams(None)
            if os.getpid() != own_pid:
                # The function has forked, and returned in both processes.
                os._exit(status)
            micros, max_rss_kib = usage()
            answers.write(HEAD.pack(status, max(micros - reported_micros, 0), max_rss_kib, len(value)))
            answers.write(value)
            answers.flush()
            reported_micros = micros
            os.chdir(folder)
