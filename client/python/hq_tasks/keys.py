"""What makes a call the same as one of an earlier run: its key, its function's name and its arguments."""

from __future__ import annotations

import functools
import hashlib
import pickle
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from types import FunctionType, SimpleNamespace
from typing import Any

from .packing import name_of


class CanonicalPickler(pickle.Pickler):
    """Gives the same bytes for equal arguments, also in another interpreter."""

    def persistent_id(self, thing: Any) -> Any:
        if isinstance(thing, Future):
            return digest(thing.result())
        if isinstance(thing, (type, FunctionType)):
            return name_of(thing)
        if isinstance(thing, (set, frozenset)):
            # Their order differs from one interpreter to the next.
            return " ".join(["set", *sorted(digest(member) for member in thing)])
        return None


def digest(thing: Any) -> str:
    summary = hashlib.sha256()
    pickler = CanonicalPickler(SimpleNamespace(write=summary.update), protocol=4)
    # The memo would tell two equal strings from the same string twice.
    pickler.fast = True
    try:
        pickler.dump(thing)
    except (RecursionError, ValueError) as error:
        raise ValueError("the arguments of a call with a key must not contain themselves") from error
    return summary.hexdigest()[:32]


def identity(key: str, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """Futures among the arguments must have succeeded."""
    while isinstance(function, functools.partial):
        args = [*function.args, *args]
        kwargs = {**function.keywords, **kwargs}
        function = function.func
    return f"{key} {digest((name_of(function), list(args), sorted(kwargs.items())))}"
