"""A call is a task."""

import ctypes
import functools
import operator
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy
import pytest

import hq_tasks
from hq_tasks import DependencyFailed, RunEnded, TaskFailed


def test_workers_last_and_each_call_has_its_own_output_and_id(pool, hqt):
    def speak(n):
        print("out", n)
        ctypes.CDLL(None).puts(b"from C")
        print("err", n, file=sys.stderr)
        return os.getpid(), int(os.environ["HQ_TASK_ID"]), sys.stdin.read()

    futures = [pool.submit(speak, n=n) for n in range(50)]
    assert [future.result()[1:] for future in futures] == [(n, "") for n in range(1, 51)]
    assert len({future.result()[0] for future in futures}) <= 2
    assert hqt("cat", "run", futures[7].task) == "out 7\nfrom C\n"
    assert hqt("cat", "run", futures[7].task, "--stderr") == "err 7\n"
    assert "speak" in hqt.tasks()[0]["command"]


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_call_has_its_cpus_and_that_many_threads(pool, cpus):
    def place(_):
        import threadpoolctl

        numpy.ones((9, 9)) @ numpy.ones((9, 9))
        threads = {library["num_threads"] for library in threadpoolctl.threadpool_info()}
        return os.sched_getaffinity(0), {int(cpu) for cpu in os.environ["HQ_CPUS"].split(",")}, threads

    for mask, given, threads in pool.options(cpus=cpus).map(place, range(20)):
        assert (mask, len(mask), threads) == (given, cpus, {cpus})


def test_a_worker_that_gets_another_cpu_moves_there(pool, until):
    first = pool.submit(os.sched_getaffinity, 0).result()
    pool.command("touch holding; sleep 1000")
    until(Path("holding").exists)
    second = pool.submit(os.sched_getaffinity, 0).result()
    assert len(first) == len(second) == 1 and first != second


def test_a_call_does_not_get_the_place_that_the_last_one_chose(pool):
    def look_and_change():
        seen = len(os.sched_getaffinity(0)), os.environ["OMP_NUM_THREADS"]
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        os.environ["OMP_NUM_THREADS"] = "9"
        return seen

    assert [pool.options(cpus=2).submit(look_and_change).result() for _ in range(2)] == [(2, "2")] * 2


def test_calls_do_not_share_a_random_stream(pool):
    def draw(_):
        drawn = random.random(), numpy.random.random()
        random.seed(1)
        numpy.random.seed(1)
        return drawn

    assert len({number for pair in pool.map(draw, range(20)) for number in pair}) == 40


def test_an_exception_comes_with_its_traceback(pool, hqt):
    def look_up():
        return {}["sample"]

    error = pool.submit(look_up).exception()
    assert type(error) is KeyError and "in look_up" in str(error.__cause__)
    assert "KeyError" in hqt.tasks()[0]["cause"]


def stubborn():
    class Stubborn(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    return Stubborn(1, 2)


def throw(make):
    raise make()


@pytest.mark.parametrize(
    ("options", "call", "kind", "words"),
    [
        ({}, lambda: ctypes.string_at(0), TaskFailed, "SIGSEGV"),
        ({}, lambda: os._exit(0), TaskFailed, "in the middle of this call"),
        ({}, lambda: sys.exit(4), SystemExit, "4"),
        ({"mem": "100M"}, lambda: [b"x" * (300 << 20), time.sleep(100)], TaskFailed, "over its --mem of 100M"),
        ({"time_limit": "1s"}, lambda: time.sleep(100), TaskFailed, "over its time limit"),
        ({}, threading.Lock, TypeError, "value cannot be pickled"),
        ({}, lambda lock=threading.Lock(): 0, TypeError, "cannot pickle"),  # noqa: B008
        ({}, lambda: throw(stubborn), TaskFailed, "1 and 2"),
        ({"cpu": 2}, int, ValueError, 'did you mean "cpus"'),
        ({"ranks": 2}, int, ValueError, "not for calls"),
        ({"cpus": 999}, int, TaskFailed, "999"),
    ],
)
def test_a_call_fails_alone_and_names_the_cause(pool, options, call, kind, words):
    before = pool.map(abs, range(10))
    bad = pool.options(**options).submit(call)
    after = pool.map(abs, range(10))
    error = bad.exception()
    assert type(error) is kind and words in f"{error} {error.__cause__}"
    assert list(before) == list(after) == list(range(10))


def test_a_module_that_the_node_lacks_is_named(pool, monkeypatch):
    Path("only_here.py").write_text("def work(): pass")
    monkeypatch.syspath_prepend(".")
    import only_here

    Path("only_here.py").unlink()
    error = pool.submit(only_here.work).exception()
    assert type(error) is ModuleNotFoundError and "cannot be loaded on" in str(error.__cause__)


def test_futures_are_dependencies(pool, gate):
    numbers = [pool.submit(gate, n) for n in range(3)]
    total = pool.submit(lambda inputs: sum(inputs["numbers"]), inputs={"numbers": numbers})
    command = pool.command(["touch", Path("done")], after=[total])
    assert not total.done()
    gate.open()
    assert (command.result(), total.result(0), Path("done").exists()) == (None, 3, True)


def test_a_failure_goes_down_a_long_chain(pool, gate):
    last = pool.submit(int, pool.submit(gate, "x"))
    for _ in range(3000):
        last = pool.submit(abs, last)
    gate.open()
    assert type(last.exception()) is DependencyFailed and type(last.exception().__cause__) is ValueError


def test_a_command_fails_or_is_refused_alone(pool):
    good, failing, unfinished, last = [pool.command(line) for line in ["true", "exit 3", "echo 'x", "true"]]
    assert (good.result(), last.result(), failing.exception().exit_code) == (None, None, 3)
    assert type(unfinished.exception()) is ValueError


def test_large_arguments_are_stored_once_and_large_values_come_back(pool, hqt):
    array = numpy.arange(1e6)
    table = list(range(100_000))

    def add(nested, table, n):
        nested[0][0] = n + table[-1]
        return nested[0]

    results = [pool.submit(add, [array, n], table, n) for n in range(6)]
    assert [(it.result()[0], it.result()[-1]) for it in results] == [(99_999 + n, 999_999) for n in range(6)]
    assert len(list(Path("run/hqt-objects").iterdir())) == 2
    pool.shutdown()
    with hq_tasks.Executor(dir="run", run_options="--fresh"):
        assert not Path("run/hqt-objects").exists()


SCRIPT = """
import hq_tasks, os, sys, time
def work(n, names):
    print(n, file=open("calls", "a"))
    if n == 3 and not os.path.exists("go"):
        open("reached", "w")
        time.sleep(1000)
    return 10 * n
with hq_tasks.Executor(dir="run", run_options="--grace=1s") as pool:
    for n in map(int, sys.argv[1:]):
        print(pool.options(key="work").submit(work, n, {"a", "b", "c"}).result())
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_script_that_is_ended_leaves_nothing_and_repeats_no_finished_call(until, hqt, ending):
    Path("script.py").write_text(SCRIPT)
    script = subprocess.Popen([sys.executable, "script.py", "1", "2", "3"])
    until(Path("reached").exists)
    script.send_signal(ending)
    script.wait()
    until(lambda: subprocess.run(["pgrep", "-f", f"{os.getcwd()}"], check=False).returncode == 1)
    Path("go").touch()
    again = subprocess.run([sys.executable, "script.py", "2", "3", "4", "4"], capture_output=True, check=True)
    assert (again.stdout, again.stderr) == (b"20\n30\n40\n40\n", b"")
    assert Path("calls").read_text().split() == ["1", "2", "3", "3", "4", "4"]


KEYED = """
import dataclasses, hq_tasks, random
@dataclasses.dataclass
class Scale:
    factor: int
    def times(self, n): return n * self.factor
def scaled(factor): return lambda n: n * factor
with hq_tasks.Executor(dir="run", key="v1") as pool:
    functions = [Scale(2).times, Scale(3).times, scaled(4), scaled(5), lambda n: n * 6, lambda n: n * 7]
    assert [pool.submit(function, 1).result() for function in functions] == [2, 3, 4, 5, 6, 7]
    assert pool.submit(Scale, 2).result() == Scale(2)
    one, settings, sums = pool.submit(int, 1), [], []
    for n in range(3):
        settings[:] = [n]
        sums.append(pool.submit(sum, settings, one))
    assert [it.result() for it in sums] == [1, 2, 3]
    print(*pool.map(lambda _: random.random(), [0, 0, 0]))
"""


def test_a_key_never_gives_a_call_the_value_of_another(hqt):
    first = subprocess.check_output([sys.executable, "-c", KEYED])
    count = len(hqt.tasks())
    assert subprocess.check_output([sys.executable, "-c", KEYED]) == first
    assert len(set(first.split())) == 3 and len(hqt.tasks()) == count


@pytest.mark.parametrize("size", [1, 100_000])
def test_an_object_in_two_arguments_stays_one(pool, size):
    shared = list(range(size))
    assert pool.submit(lambda one, other: one is other[0], shared, [shared]).result()
    assert pool.submit(functools.partial(operator.is_, shared), shared).result()


def test_a_call_that_closes_its_output_spoils_no_other(pool, hqt):
    pool.submit(lambda: sys.stdout.close()).result()
    pool.submit(print, "still").result()
    assert hqt("cat", "run") == "still\n"


def test_what_json_cannot_hold_and_a_callback_that_exits_hold_up_nothing(pool, gate):
    assert type(pool.command(["cat", "\udc80"]).exception()) is ValueError
    pool.submit(gate).add_done_callback(sys.exit)
    gate.open()
    assert pool.submit(int, 1).result() == 1


def test_a_script_that_never_shuts_down_waits_for_its_calls():
    script = "import hq_tasks, os; hq_tasks.Executor().submit(os.mkdir, 'made')"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("made").exists()


def test_a_run_that_cannot_start_or_ends_says_why(pool, gate, hqt, until):
    with pytest.raises(RunEnded, match="--nonsense"):
        hq_tasks.Executor(run_options="--nonsense")
    with pytest.raises(RunEnded, match="has not started"):
        hq_tasks.Executor(dir="run")
    running = pool.options(cpus=2).submit(gate, 1)
    until(running.running)
    waiting = pool.submit(int)
    until(lambda: waiting.task)
    hqt("drain", "run")
    gate.open()
    assert running.result() == 1 and type(waiting.exception()) is RunEnded


def test_a_call_whose_stored_value_is_damaged_runs_again_once():
    def draw():
        with hq_tasks.Executor(dir="run") as pool:
            return pool.options(key="k").submit(os.urandom, 1000).result()

    first = draw()
    results = Path("run/results.0")
    results.write_bytes(results.read_bytes().replace(first[500:510], bytes(10)))
    second = draw()
    assert first != second == draw()
