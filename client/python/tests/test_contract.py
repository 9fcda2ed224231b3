"""What the manual of concurrent.futures promises."""

import asyncio
import concurrent.futures as cf
import itertools
import threading

import pytest


def test_map_keeps_the_order_and_raises_in_its_place(pool):
    assert list(pool.map(pow, range(500), itertools.repeat(2), chunksize=7)) == [n * n for n in range(500)]
    results = pool.map(lambda n: 6 // n, [1, 2, 0, 3])
    assert [next(results), next(results)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_with_a_buffer_takes_an_endless_input(pool):
    assert list(itertools.islice(pool.map(abs, itertools.count(), buffersize=4), 20)) == list(range(20))


def test_map_times_out(pool, gate):
    with pytest.raises(cf.TimeoutError):
        list(pool.map(gate, [1], timeout=0.2))


def test_wait_and_as_completed(pool, gate):
    slow = pool.submit(gate, 1)
    quick = pool.submit(int, "2")
    assert cf.wait([slow, quick], return_when=cf.FIRST_COMPLETED) == ({quick}, {slow})
    bad = pool.submit(int, "x")
    assert cf.wait([slow, bad], return_when=cf.FIRST_EXCEPTION) == ({bad}, {slow})
    completed = cf.as_completed([slow, quick])
    assert next(completed) is quick
    gate.open()
    assert next(completed).result() == 1


def test_a_callback_may_fail_and_may_submit(pool, gate):
    later = cf.Future()
    first = pool.submit(gate, 3)
    first.add_done_callback(lambda _: 1 / 0)
    first.add_done_callback(lambda done: later.set_result(pool.submit(str, done.result())))
    gate.open()
    assert later.result().result() == "3"


def test_only_a_waiting_call_can_be_cancelled(pool, gate, until, hqt):
    running = pool.options(cpus=2).submit(gate)
    until(running.running)
    waiting = pool.submit(open, "ran", "w")
    until(lambda: waiting.task)
    assert (running.cancel(), waiting.cancel()) == (False, True)
    assert cf.wait([waiting]).done == {waiting}
    until(lambda: hqt.tasks()[1]["state"] == "cancelled")
    gate.open()
    pool.shutdown()
    assert [task["state"] for task in hqt.tasks()] == ["succeeded", "cancelled"]


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("cancel_futures", [True, False])
def test_shutdown(pool, gate, until, hqt, wait, cancel_futures):
    running = pool.options(cpus=2).submit(gate, 1)
    until(running.running)
    waiting = pool.submit(abs, running)
    if wait:
        threading.Timer(0.3, gate.open).start()
    pool.shutdown(wait, cancel_futures=cancel_futures)
    assert running.done() == wait
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(int)
    gate.open()
    pool.shutdown()
    assert running.result(0) == 1
    assert waiting.cancelled() if cancel_futures else waiting.result(0) == 1
    assert "finished" in hqt("status", "run")


def test_asyncio(pool):
    async def both():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(pool, pow, 2, n) for n in (3, 4)))

    assert asyncio.run(both()) == [8, 16]
