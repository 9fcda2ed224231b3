"""The executor, and its views with other options."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import functools
import itertools
import json
import os
import shlex
import signal
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from pathlib import Path
from types import MethodType, TracebackType
from typing import Any, Callable, TypeVar

from .dispatch import Dispatcher, Order
from .errors import DependencyFailed
from .future import TaskFuture
from .keys import Identity
from .packing import Call, Function, Objects, name_of
from .run import Run
from .wire import apply

T = TypeVar("T")

#: A worker finds modules where this program does.
START_WORKER = "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; from hq_tasks.worker import main; main()"
#: They would make one task wait for another by name, or several tasks of one.
NOT_OPTIONS = {"cmd", "call", "after_any", "after_each", "after_ids", "after_any_ids", "for", "glob", "table", "name"}
#: How many tasks dask and joblib keep submitted. Nodes may come and go, so it is not the number of CPUs.
MAX_WORKERS = 4096


class ExecutorView(concurrent.futures.Executor):
    """Submits to an executor's run with certain options. `Executor.options` makes one."""

    # By this name, dask looks for it.
    _max_workers = MAX_WORKERS

    def __init__(self, dispatcher: Dispatcher, path: Path, options: Mapping[str, Any]) -> None:
        #: The run directory.
        self.path = path
        self._dispatcher = dispatcher
        self._objects = Objects(path)
        self._options = dict(options)
        self._key = options.get("key")
        after = options.get("after", [])
        self._after = [after] if isinstance(after, Future) else list(after)
        if not all(isinstance(future, Future) for future in self._after):
            raise TypeError("after= takes a list of futures")
        for name in NOT_OPTIONS.intersection(options):
            raise ValueError(f"there is no option {name}= in Python")
        of_task = {name: value for name, value in options.items() if name not in ("key", "after")}
        self._members = "".join(f",{json.dumps(n)}:{json.dumps(v, default=os.fspath)}" for n, v in of_task.items())
        self._module_path: list[str] = []
        self._worker = ""

    def options(self, **options: Any) -> ExecutorView:
        """The same run, with these task options on top of the present ones: `cpus=4, mem="8G"`.

        With `key=`, a call that has succeeded in this directory is not repeated. `after=` lists futures to wait for.
        """
        return ExecutorView(self._dispatcher, self.path, {**self._options, **options})

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> TaskFuture[T]:
        """Calls `fn` on a node. A future among its arguments is waited for, and replaced by its value."""
        if isinstance(fn, (MethodType, functools.partial)):
            # Its own objects may be among the arguments too, and stay the same objects only in one pickle.
            return self._submit(apply, [Function.of(apply, name_of(fn), self._objects)], (fn, *args), kwargs)
        return self._submit(fn, [], args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Each call is a task of its own, whatever the `chunksize`.

        With a `buffersize`, only that many are submitted ahead of the results that have been taken.
        """
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be None or > 0")
        deadline = None if timeout is None else time.monotonic() + timeout
        pickled: list[Function] = []
        submitted = (self._submit(fn, pickled, args, {}) for args in zip(*iterables))
        futures = deque(itertools.islice(submitted, buffersize))

        def results() -> Iterator[T]:
            try:
                while futures:
                    futures[0].result(None if deadline is None else deadline - time.monotonic())
                    futures.extend(itertools.islice(submitted, 1))
                    yield futures.popleft().result()
            finally:
                for future in reversed(futures):
                    future.cancel()

        return results()

    def command(self, command: str | Sequence[str | os.PathLike[str]], **options: Any) -> TaskFuture[None]:
        """Runs a line of bash, or a program and its arguments. Unless that succeeds, the future has `TaskFailed`."""
        if options:
            return self.options(**options).command(command)
        if self._key is not None:
            raise ValueError("key= is for calls, not for commands")
        task = f'{{"cmd":{json.dumps(command, default=os.fspath)}{self._members}}}'
        future = self._dispatcher.new_future(is_call=False)
        order = Order(future, task, "null", self._members)
        self._when_ready(future, self._after, lambda: self._dispatcher.add(order))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        raise TypeError("a view from options() cannot be shut down, or used in `with`. Its executor can")

    def _submit(
        self, fn: Callable[..., T], pickled: list[Function], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> TaskFuture[T]:
        """`pickled` keeps the function for the next call of a `map`."""
        future = self._dispatcher.new_future(is_call=True)
        try:
            if not pickled:
                pickled.append(Function.of(fn, name_of(fn), self._objects))
            call = Call(pickled[0], args, kwargs, self._objects)
            identity = None if self._key is None else Identity(self._key, (fn, list(args), sorted(kwargs.items())))
        except BaseException as error:
            self._dispatcher.fail(future, error)
            if isinstance(error, Exception):
                return future
            raise
        worker = self._worker_command()

        def add(*key: str) -> None:
            task = f'{{"call":"{call.text()}","cmd":{json.dumps([pickled[0].name, *key])}{self._members}}}'
            self._dispatcher.add(Order(future, task, worker, self._members))

        def recall_or_add(identity: Identity) -> None:
            key = self._dispatcher.replicates.number(identity.text())
            earlier = self._dispatcher.keys.get(key)
            if earlier is None:
                add(key)
            else:
                self._dispatcher.recall(future, earlier, lambda: self._when_ready(future, [], lambda: add(key)))

        begin = add if identity is None else functools.partial(recall_or_add, identity)
        self._when_ready(future, self._after + call.inputs, begin)
        return future

    def _worker_command(self) -> str:
        if self._module_path != sys.path:
            module_path = list(sys.path)
            self._worker = json.dumps([sys.executable, "-c", START_WORKER, *map(os.path.abspath, module_path)])
            self._module_path = module_path
        return self._worker

    def _when_ready(self, future: TaskFuture[Any], inputs: list[Future[Any]], add: Callable[[], None]) -> None:
        """Calls `add` once all `inputs` have succeeded, or fails `future` once one has not."""
        arrivals = itertools.count(1)

        def arrive(arrived: Future[Any] | None) -> None:
            try:
                if arrived is not None and (arrived.cancelled() or arrived.exception() is not None):
                    cause = CancelledError() if arrived.cancelled() else arrived.exception()
                    while isinstance(cause, DependencyFailed):
                        cause = cause.__cause__
                    raise DependencyFailed(f"a future that it waits for has ended with {cause!r}") from cause
                if next(arrivals) >= len(inputs):
                    add()
            except Exception as error:
                fail_in_turn(self._dispatcher, future, error)

        if not inputs:
            arrive(None)
        for awaited in inputs:
            awaited.add_done_callback(arrive)


class Failing(threading.local):
    """The failures that this thread has yet to pass on, if it is passing one on."""

    queue: deque[Callable[[], None]] | None = None


failing = Failing()


def fail_in_turn(dispatcher: Dispatcher, future: TaskFuture[Any], error: Exception) -> None:
    """A failure goes down a long chain of futures in a loop, where callbacks within callbacks would overflow."""
    if failing.queue is not None:
        failing.queue.append(lambda: dispatcher.fail(future, error))
        return
    failing.queue = deque([lambda: dispatcher.fail(future, error)])
    try:
        while failing.queue:
            failing.queue.popleft()()
    finally:
        failing.queue = None


class Executor(ExecutorView):
    """Starts a run: in a new allocation with `slurm`, else in the one that this program is in, else on this machine.

    `slurm` has srun's options. `dir` is the run directory, which may be an earlier one. `run_options` are further
    options of `hqt run`. All others are task options for every call and command.
    """

    def __init__(
        self,
        *,
        slurm: str | None = None,
        dir: str | os.PathLike[str] | None = None,
        run_options: str | Sequence[str] = (),
        **options: Any,
    ) -> None:
        if "max_workers" in options:
            raise TypeError("calls run on all the CPUs of the run. For fewer at once, give run_options='--jobs=N'")
        path = Path(dir or f"python-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}.hq").absolute()
        words = shlex.split(run_options) if isinstance(run_options, str) else list(run_options)
        if slurm is not None:
            words.append(f"--slurm={slurm}")
        dispatcher = Dispatcher(Run(path, words), path)
        try:
            super().__init__(dispatcher, path, options)
        except BaseException:
            dispatcher.stop()
            raise
        self._owner = os.getpid()
        atexit.register(self._at_exit)
        with contextlib.suppress(ImportError):
            from .joblib_backend import register

            register(self)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """The run ends, and gives its allocation back, once the futures that are left have ended."""
        try:
            self._dispatcher.close(cancel_futures)
            if wait:
                self._dispatcher.wait()
                atexit.unregister(self._at_exit)
        except KeyboardInterrupt:
            self.stop()
            raise

    def stop(self) -> None:
        """Ends the running tasks too, and returns when the run has ended."""
        self._dispatcher.stop()
        atexit.unregister(self._at_exit)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.stop()
        else:
            self.shutdown()

    def _at_exit(self) -> None:
        if os.getpid() != self._owner:
            return
        try:
            self.__exit__(None, getattr(sys, "last_value", None), None)
        except KeyboardInterrupt:
            # Python would ignore it here, and exit with 0.
            sys.stdout.flush()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
