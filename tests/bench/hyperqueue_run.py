"""Runs COUNT tasks with HyperQueue's Python package, and prints its version and the seconds.

With a FOLDER, each task gets its number as an argument, and a file there for its output.
"""

import sys
import time
from importlib.metadata import version

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def main(count: int, folder: str | None = None) -> None:
    with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
        client = cluster.client()
        job = Job()
        for number in range(count):
            if folder:
                job.program(["/bin/true", str(number)], stdout=f"{folder}/{number}", stderr=None)
            else:
                job.program(["/bin/true"], stdout=None, stderr=None)
        began = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
        print(f"\n{version('hyperqueue')} {time.perf_counter() - began}")


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
