import os
import signal
import sys
import time

import submitit


class Resumed(submitit.helpers.Checkpointable):
    """Gets the signal that announces the end of its time, and has itself requeued."""

    def __call__(self):
        restarts = os.environ.get("SLURM_RESTART_COUNT")
        if not restarts:
            os.kill(os.getpid(), signal.SIGUSR2)
            time.sleep(1000)
        return restarts


def rank():
    job = submitit.JobEnvironment()
    return job.global_rank, job.num_tasks


executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=5, mem_gb=0.3, slurm_array_parallelism=2)
if "hang" in sys.argv:
    executor.submit(os.system, "touch started; sleep 1000").result()
array = executor.map_array(pow, [2, 2, 2], [3, 4, 5])
bad = executor.submit(os._exit, 3)
resumed = executor.submit(Resumed())
executor.update_parameters(nodes=2, tasks_per_node=2)
wide = executor.submit(rank)

print("good:", [job.result() for job in array][-1])
print("ranks:", wide.results())
print("restarts:", resumed.result())
while bad.get_info(mode="force").get("State") != "FAILED":
    assert bad.state != "COMPLETED"
print("bad: failed")
