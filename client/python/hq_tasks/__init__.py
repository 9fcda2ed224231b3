"""Python functions as tasks in one Slurm allocation.

    with hq_tasks.Executor(slurm="-N4 -t 2:00:00") as pool:
        scores = list(pool.map(evaluate, settings))
"""

from .errors import DependencyFailed, RemoteTraceback, RunEnded, TaskFailed
from .executor import Executor, ExecutorView
from .future import TaskFuture

__all__ = ["DependencyFailed", "Executor", "ExecutorView", "RemoteTraceback", "RunEnded", "TaskFailed", "TaskFuture"]
