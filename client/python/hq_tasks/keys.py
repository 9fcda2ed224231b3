"""What makes a call the same as one of an earlier script: its key, its function and its arguments."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import threading
from collections import Counter
from concurrent.futures import Future
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import cloudpickle

from .packing import name_of


class Digester:
    """Gives the same hash for equal things, also in another interpreter."""

    def __init__(self) -> None:
        #: Those that it has met. Their values are not in the hash.
        self.futures: list[Future[Any]] = []
        self._functions: list[FunctionType] = []

    def digest(self, thing: Any) -> str:
        summary = hashlib.sha256()
        pickler = CanonicalPickler(SimpleNamespace(write=summary.update), protocol=4)
        pickler.digester = self
        # The memo would tell two equal strings from the same string twice.
        pickler.fast = True
        pickler.dump(thing)
        return summary.hexdigest()[:32]

    def stand_in(self, thing: Any) -> str | None:
        if isinstance(thing, Future):
            self.futures.append(thing)
            return "future"
        if isinstance(thing, type):
            return name_of(thing)
        if isinstance(thing, FunctionType):
            return self._of_function(thing)
        if isinstance(thing, CodeType):
            return self.digest((thing.co_code, thing.co_consts, thing.co_names))
        if isinstance(thing, (set, frozenset)):
            # Their order differs from one interpreter to the next.
            return " ".join(["set", *sorted(map(self.digest, thing))])
        return None

    def _of_function(self, function: FunctionType) -> str:
        """A name does not tell two lambdas apart, nor two closures."""
        name = name_of(function)
        if "<" not in name or function in self._functions:
            return name
        captured = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or []:
            with contextlib.suppress(ValueError):
                captured.append(cell.cell_contents)
        code = function.__code__ if function.__name__ == "<lambda>" else None
        self._functions.append(function)
        summary = self.digest((captured, code))
        self._functions.pop()
        return f"{name} {summary}"


class CanonicalPickler(cloudpickle.Pickler):  # type: ignore[misc]
    digester: Digester

    def persistent_id(self, thing: Any) -> str | None:
        return self.digester.stand_in(thing)


class Identity:
    """Of a call, as its arguments were when it was submitted."""

    def __init__(self, key: str, call: Any) -> None:
        self._key = key
        self._digester = Digester()
        self._of_call = self._digest(call)

    def _digest(self, thing: Any) -> str:
        try:
            return self._digester.digest(thing)
        except (RecursionError, ValueError, pickle.PicklingError) as error:
            raise ValueError("a call with a key must not have an argument that contains itself") from error

    def text(self) -> str:
        """The futures among its arguments must have succeeded."""
        values = [future.result() for future in self._digester.futures]
        return f"{self._key} {self._digest((self._of_call, values))}"


class Replicates:
    """Numbers the calls that have one identity, so that each keeps a value of its own."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def number(self, identity: str) -> str:
        with self._lock:
            self._counts[identity] += 1
            return f"{identity}-{self._counts[identity]}"
