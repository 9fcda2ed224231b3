"""Prints how many calls a second one kind of executor makes, with two workers. Their start is not counted."""

import concurrent.futures
import subprocess
import sys
import time

import hq_tasks


def nothing(number):
    return number


def with_numpy(number):
    import numpy

    return float(numpy.sqrt(number))


def rate(make_calls, count, warm_up=100):
    list(make_calls(range(warm_up)))
    began = time.perf_counter()
    assert len(list(make_calls(range(count)))) == count
    return count / (time.perf_counter() - began)


def measure(kind):
    if kind == "pool":
        with concurrent.futures.ProcessPoolExecutor(2) as pool:
            return rate(lambda numbers: pool.map(nothing, numbers), 30_000)
    if kind == "dask":
        import distributed

        with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
            return rate(lambda numbers: client.gather(client.map(nothing, numbers, pure=False)), 2000)
    with hq_tasks.Executor(dir="t.hq", run_options="--fresh") as pool:
        if kind == "ours":
            return rate(lambda numbers: pool.map(nothing, numbers), 30_000)
        if kind == "numpy":
            # Here the imports are counted.
            return rate(lambda numbers: pool.map(with_numpy, numbers), 10_000, warm_up=0)
        if kind == "interpreters":
            command = [sys.executable, "-c", "import numpy"]
            return rate(lambda numbers: [it.result() for it in [pool.command(command) for _ in numbers]], 40, 2)
        assert sum(pool.map(nothing, range(1_000_000))) == 499_999_500_000
        peak = "awk '/VmHWM/ { print $2 / 1024 }' /proc/$(pgrep -f '/hq[t] run ')/status"
        return float(subprocess.check_output(peak, shell=True))


if __name__ == "__main__":
    print(measure(sys.argv[1]))
