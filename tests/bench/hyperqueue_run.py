"""Runs COUNT tasks with HyperQueue's Python package, and prints its version and the seconds."""

import sys
import time
from importlib.metadata import version

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def main(count: int) -> None:
    with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
        client = cluster.client()
        job = Job()
        for _ in range(count):
            job.program(["/bin/true"], stdout=None, stderr=None)
        began = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
        print(f"\n{version('hyperqueue')} {time.perf_counter() - began}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
