"""The two programs behind an executor: `hqt run`, and `hqt api` on it."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Generator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from .errors import RunEnded

log = logging.getLogger("hq_tasks")


def find_program() -> str:
    """The `hqt` that was installed with this package, whether or not it is on PATH."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("hq-tasks") or []:
            if file.name == "hqt" and os.path.exists(file.locate()):
                return os.path.abspath(file.locate())
    program = shutil.which("hqt")
    if program is None:
        raise RunEnded("there is no hqt beside this package or on PATH. Install the package with pip")
    return program


class Run:
    """Both programs have a session of their own, so that Ctrl-C reaches only Python."""

    def __init__(self, path: Path, options: Sequence[str]) -> None:
        self._last_messages: deque[str] = deque(maxlen=10)
        self._sending = threading.Lock()
        program = find_program()
        reader, writer = os.pipe()
        self._relay = threading.Thread(target=self._relay_messages, args=[reader], name="hqt messages", daemon=True)
        self._relay.start()
        with open(writer, "wb") as messages:
            command = [program, "run", "--open", "--quiet", f"--tied-to={os.getpid()}", f"--dir={path}", *options]
            self._coordinator = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages, start_new_session=True
            )
            try:
                assert self._coordinator.stdout is not None
                with self._coordinator.stdout as announcement:
                    is_open = announcement.readline() == b"open\n"
                if is_open:
                    self._api = subprocess.Popen(
                        [program, "api", path],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=messages,
                        start_new_session=True,
                    )
            except BaseException:
                self.stop()
                raise
        if not is_open:
            self._coordinator.wait()
            raise RunEnded(f"the run in {path} has not started: {self.last_messages()}")

    def _relay_messages(self, reader: int) -> None:
        with open(reader, errors="replace") as messages:
            for line in messages:
                self._last_messages.append(line.rstrip())
                log.warning("%s", line.rstrip())

    def last_messages(self) -> str:
        """For a run that has ended."""
        self._relay.join(timeout=1)
        return "\n".join(self._last_messages) or "it has given no reason"

    def send(self, request: bytes) -> None:
        """If the run has ended, its `lines` end too."""
        assert self._api.stdin is not None
        with self._sending, contextlib.suppress(BrokenPipeError, ValueError):
            self._api.stdin.write(request + b"\n")
            self._api.stdin.flush()

    def lines(self) -> Generator[dict[str, Any], None, None]:
        assert self._api.stdout is not None
        with self._api.stdout as output:
            for line in output:
                if line.endswith(b"\n"):
                    yield json.loads(line.decode())

    def stop(self) -> None:
        """Ends the running tasks, and gives the allocation back."""
        self._coordinator.terminate()

    def wait(self) -> None:
        assert self._api.stdin is not None
        with self._sending, contextlib.suppress(BrokenPipeError):
            self._api.stdin.close()
        self._api.wait()
        self._coordinator.wait()
