"""What a program and its workers agree on: how a call and its value are laid out.

A *part* is a pickle or a buffer. A small one travels in the call. A large one is a file in the run
directory that is named by its hash, so it is stored once however many calls have it.
"""

from __future__ import annotations

import os
import pickle
import sys
from typing import Any, Union

OBJECTS = "hqt-objects"
MAX_VALUE = 1 << 30

#: The bytes themselves, or the name of their file.
Part = Union[bytes, str]
#: A pickle, and the buffers that it keeps out of band.
Packed = tuple[Part, list[Part]]


def read_part(run: str, part: Part) -> bytes | bytearray:
    if isinstance(part, bytes):
        return part
    with open(os.path.join(run, OBJECTS, part), "rb") as file:
        # An array that is made on this can be written to, as the program's own could.
        contents = bytearray(os.fstat(file.fileno()).st_size)
        file.readinto(contents)
    return contents


#: In a worker, the values of the futures that the present call was given.
inputs: list[Any] = []


def value_of_input(index: int) -> Any:
    """A future is pickled as a call of this."""
    return inputs[index]


def unpack(run: str, packed: Packed) -> Any:
    text, buffers = packed
    return pickle.loads(read_part(run, text), buffers=[read_part(run, it) for it in buffers])


def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def class_of_script(name: str, pickled: bytes) -> Any:
    """The script's own class of this name if it has one, so that a stored value is of that class too."""
    found = getattr(sys.modules["__main__"], name, None)
    return found if isinstance(found, type) else pickle.loads(pickled)
