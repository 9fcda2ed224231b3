"""Gives tasks to the run in batches, and settles their futures.

One thread sends and one receives. A third settles the futures, so that a callback may wait for a lock, or submit.
"""

from __future__ import annotations

import itertools
import json
import re
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Callable

from .errors import RunEnded
from .future import TaskFuture
from .keys import Replicates
from .outcomes import settle
from .run import Run, log

MAX_BATCH_BYTES = 4 << 20
#: `submit` waits while this much has not been sent.
MAX_UNSENT_BYTES = 32 << 20
#: With this many tasks in the run, the next ones are in no hurry. Large batches cost the run less.
PLENTY = 2000
GATHERING_SECONDS = 0.05
REPEAT_SECONDS = 1


@dataclass
class Order:
    future: TaskFuture[Any]
    #: The task's object, and the command of its worker or `null`, as JSON.
    task: str
    worker: str
    #: Only orders with the same text here share a request. At first it is their options.
    company: str


class Dispatcher:
    def __init__(self, run: Run, path: Path) -> None:
        self._run = run
        self._path = path
        self._changed = threading.Condition(threading.Lock())
        self._unsettled: dict[TaskFuture[Any], None] = {}
        self._unsent: deque[Order] = deque()
        self._unsent_bytes = 0
        #: The batch that is being added.
        self._adding: list[Order] = []
        self._by_task: dict[int, TaskFuture[Any]] = {}
        #: Events that have come before the answer which names their task.
        self._early: list[dict[str, Any]] = []
        self._to_cancel: list[int] = []
        self._to_recall: list[int] = []
        #: For each earlier task that is being recalled, what makes the call again if its value is lost.
        self._remakes: dict[int, Callable[[], None]] = {}
        #: The tasks of the one request for earlier ends that is under way.
        self._recalling: list[int] = []
        self._to_repeat = False
        self._is_closing = False
        self._ending: str | None = None
        self.has_ended = False
        self._prefix = uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._lines = run.lines()
        try:
            self._ask({"op": "follow", "from": "now"})
            #: The tasks of the calls with a key that have succeeded in this directory.
            self.keys: dict[str, int] = self._ask({"op": "keys"})["keys"]
        except BaseException:
            run.stop()
            run.wait()
            raise
        self.replicates = Replicates()
        #: It has at most one entry for each future.
        self._to_settle: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._settler = threading.Thread(target=self._settle, name="hqt settler", daemon=True)
        self._settler.start()
        threading.Thread(target=self._receive, name="hqt receiver", daemon=True).start()
        threading.Thread(target=self._send, name="hqt sender", daemon=True).start()

    def _ask(self, request: dict[str, Any]) -> dict[str, Any]:
        self._run.send(json.dumps({"id": request["op"], **request}).encode())
        for line in self._lines:
            if line.get("id") == request["op"]:
                if not line["ok"]:
                    raise RunEnded(line["error"]["message"])
                return line
        raise RunEnded(f"the run in {self._path} has ended: {self._run.last_messages()}")

    def new_future(self, is_call: bool) -> TaskFuture[Any]:
        future: TaskFuture[Any] = TaskFuture(self._withdraw, is_call)
        with self._changed:
            if self._is_closing:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if self._ending is not None:
                raise RunEnded(self._ending)
            self._unsettled[future] = None
        return future

    def add(self, order: Order) -> None:
        with self._changed:
            while self._unsent_bytes > MAX_UNSENT_BYTES and self._ending is None:
                self._changed.wait()
            self._unsent.append(order)
            self._unsent_bytes += len(order.task)
            if len(self._unsent) == 1:
                self._changed.notify_all()

    def recall(self, future: TaskFuture[Any], task: int, remake: Callable[[], None]) -> None:
        """Settles `future` with what an earlier `task` has returned, or else calls `remake`."""
        future.task = task
        future.claim()
        with self._changed:
            self._by_task[task] = future
            self._remakes[task] = remake
            self._to_recall.append(task)
            self._changed.notify_all()

    def fail(self, future: TaskFuture[Any], error: BaseException) -> None:
        if self._forget(future):
            future.fail(error)

    def _forget(self, future: TaskFuture[Any]) -> bool:
        """Whoever gets True is the one to settle it."""
        with self._changed:
            if future not in self._unsettled:
                return False
            del self._unsettled[future]
            if not self._unsettled and self._is_closing:
                self._changed.notify_all()
            return True

    def _withdraw(self, future: TaskFuture[Any]) -> None:
        with self._changed:
            if future.task in self._by_task:
                self._to_cancel.append(future.task)
                self._changed.notify_all()
        self._forget(future)

    def close(self, cancels_futures: bool) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
            futures = list(self._unsettled)
        if cancels_futures:
            for future in reversed(futures):
                future.cancel()

    def wait(self) -> None:
        if threading.current_thread() is not self._settler:
            with self._changed:
                self._changed.wait_for(lambda: self.has_ended)

    def stop(self) -> None:
        self._run.stop()
        self.close(cancels_futures=True)
        self.wait()

    def _send(self) -> None:
        request = b""
        while True:
            with self._changed:
                self._changed.wait_for(self._has_work)
                if self._ending is not None:
                    return
                to_cancel, self._to_cancel = self._to_cancel, []
                to_recall = []
                if not self._recalling:
                    to_recall = self._recalling = self._to_recall
                    self._to_recall = []
                is_repeat, self._to_repeat = self._to_repeat, False
                batch = [] if self._adding else self._take_batch()
                is_last = self._is_closing and not self._unsettled and not self._adding
                has_plenty = len(self._by_task) >= PLENTY
            if to_cancel:
                self._run.send(json.dumps({"id": "cancel", "op": "cancel", "tasks": to_cancel}).encode())
            if to_recall:
                self._run.send(json.dumps({"id": "ends", "op": "ends", "tasks": to_recall}).encode())
            if is_repeat:
                time.sleep(REPEAT_SECONDS)
                self._run.send(request)
            if batch:
                tasks = ",".join(order.task for order in batch)
                name = f"{self._prefix}-{next(self._numbers)}"
                request = f'{{"id":"{name}","op":"add","worker":{batch[0].worker},"tasks":[{tasks}]}}'.encode()
                self._run.send(request)
                if has_plenty:
                    time.sleep(GATHERING_SECONDS)
            if is_last:
                self._run.send(b'{"id":"close","op":"close"}')
                return

    def _has_work(self) -> bool:
        if self._to_cancel or self._to_repeat or self._ending is not None:
            return True
        if self._to_recall and not self._recalling:
            return True
        return not self._adding and (bool(self._unsent) or (self._is_closing and not self._unsettled))

    def _take_batch(self) -> list[Order]:
        """Takes the first order, and all that can share its request."""
        size = 0
        passed_over: list[Order] = []
        while self._unsent and size < MAX_BATCH_BYTES and len(passed_over) < PLENTY:
            order = self._unsent.popleft()
            first = self._adding[0] if self._adding else order
            if (order.worker, order.company) != (first.worker, first.company):
                passed_over.append(order)
                continue
            size += len(order.task)
            if order.future in self._unsettled:
                self._adding.append(order)
        self._unsent.extendleft(reversed(passed_over))
        self._unsent_bytes -= size
        self._changed.notify_all()
        return self._adding

    def _receive(self) -> None:
        reason = None
        try:
            for line in self._lines:
                if line.get("event") == "run_ended":
                    reason = line["reason"] or line["state"]
                elif "event" in line:
                    self._note_event(line)
                elif line["id"] is None or line["id"].startswith(self._prefix):
                    # Only an `add` can be too long, or hold what JSON cannot.
                    self._note_added(line)
                elif line.get("id") == "ends":
                    self._note_recalled()
        finally:
            self._lines.close()
            # Nothing hears of its tasks any more.
            if reason is None:
                self._run.stop()
            self._end(f"the run in {self._path} has ended: {reason or self._run.last_messages()}")

    def _note_event(self, event: dict[str, Any]) -> None:
        with self._changed:
            task = event["task"]
            future = self._by_task.get(task)
            if future is None:
                if self._adding:
                    self._early.append(event)
                return
            if task in self._remakes and event.get("value") is None:
                return
            if event["event"] == "ended":
                del self._by_task[task]
                self._remakes.pop(task, None)
        if event["event"] == "started":
            future.claim()
        elif event["event"] == "ended" and self._forget(future):
            self._to_settle.put(partial(settle, future, event, self._path))

    def _note_added(self, answer: dict[str, Any]) -> None:
        refusal = answer.get("error", {})
        with self._changed:
            self._changed.notify_all()
            if refusal.get("type") in ("busy", "not_stored"):
                self._to_repeat = True
                return
            batch, self._adding = self._adding, []
            early, self._early = self._early, []
            if answer["ok"]:
                for task, order in enumerate(batch, answer["first"]):
                    order.future.task = task
                    self._by_task[task] = order.future
                    if order.future not in self._unsettled:
                        self._to_cancel.append(task)
        for event in early:
            self._note_event(event)
        if refusal and refusal["type"] not in ("run_ended", "unanswered"):
            self._to_settle.put(partial(self._refuse, batch, re.sub(r"^tasks:\d+: ", "", refusal["message"])))

    def _refuse(self, batch: list[Order], message: str) -> None:
        """Calls are refused for their options. A command may be for its own text, so each is tried alone."""
        for order in batch:
            if order.worker == "null" and order.company != order.task:
                self.add(replace(order, company=order.task))
            else:
                self.fail(order.future, ValueError(message))

    def _note_recalled(self) -> None:
        """The values that were asked for have come by now, unless they cannot be read."""
        with self._changed:
            lost = [task for task in self._recalling if task in self._remakes]
            for task in lost:
                del self._by_task[task]
                self._to_settle.put(self._remakes.pop(task))
            self._recalling = []
            self._changed.notify_all()
        if lost:
            log.warning("hqt: %d stored values in %s cannot be read; those calls run again", len(lost), self._path)

    def _end(self, reason: str) -> None:
        with self._changed:
            self._ending = reason
            self._changed.notify_all()
            futures = list(self._unsettled)
        for future in futures:
            self._to_settle.put(partial(self.fail, future, RunEnded(reason)))
        self._run.wait()
        self._to_settle.put(None)

    def _settle(self) -> None:
        while (settle_one := self._to_settle.get()) is not None:
            try:
                settle_one()
            except BaseException:
                log.exception("a future's callback has raised an exception")
        with self._changed:
            self.has_ended = True
            self._changed.notify_all()
