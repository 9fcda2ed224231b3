"""scikit-learn and dask on one executor. Arguments are srun's options, such as: python search.py -N3 -n6"""

import shlex
import sys

import dask.array
import hq_tasks
import joblib
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC


def search() -> list[float]:
    grid = GridSearchCV(SVC(), {"C": [1, 10], "gamma": [0.01, 0.001, 0.0001]}, cv=3)
    return list(grid.fit(*load_digits(return_X_y=True)).cv_results_["mean_test_score"])


matrix = dask.array.arange(1_000_000, chunks=100_000).reshape(1000, 1000)
total = (matrix % 7 + matrix.T).sum()

with hq_tasks.Executor(slurm=shlex.join(sys.argv[1:]) or None, dir="search.hq") as pool:
    with joblib.parallel_config(backend="hq-tasks"):
        scores = search()
    on_pool = total.compute(scheduler=pool)

print(f"best score {max(scores):.3f}; as in one process: {scores == search()}")
print(f"sum {on_pool}; as in one process: {on_pool == total.compute(scheduler='synchronous')}")
