import json
import subprocess
import time

import pytest

import hq_tasks


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pool(in_own_folder):
    pool = hq_tasks.Executor(dir="run", run_options="--grace=1s")
    yield pool
    pool.stop()


@pytest.fixture
def until():
    def until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    return until


@pytest.fixture
def gate(tmp_path):
    """A function that returns once `gate.open()` has been called."""
    file = tmp_path / "gate"

    def gate(value=None):
        while not file.exists():
            time.sleep(0.01)
        return value

    gate.open = file.touch
    return gate


@pytest.fixture
def hqt():
    def hqt(*words):
        return subprocess.run(["hqt", *map(str, words)], capture_output=True, text=True, check=False).stdout

    hqt.tasks = lambda: [json.loads(line) for line in hqt("list", "run", "--json").splitlines()]
    return hqt
