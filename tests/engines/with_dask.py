import os
import sys

from dask.distributed import Client, KilledWorker
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    scheduler = {"host": "127.0.0.1", "dashboard_address": None, "allowed_failures": 0}
    cluster = SLURMCluster(cores=1, memory="800MB", scheduler_options=scheduler, nanny=False)
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        if "hang" in sys.argv:
            client.submit(os.system, "touch started; sleep 1000").result()
        print("good:", client.submit(pow, 2, 5).result())
        try:
            client.submit(os._exit, 3).result()
        except KilledWorker:
            print("bad: failed")
