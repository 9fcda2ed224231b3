"""joblib's backend `hq-tasks`, which uses the executor that was made last."""

from __future__ import annotations

from concurrent.futures import Executor, Future
from typing import Any, Callable

from joblib.parallel import AutoBatchingMixin, ParallelBackendBase, register_parallel_backend

#: For `n_jobs=-1`. joblib keeps twice as many batches submitted.
ALL_JOBS = 1024


def run_batch(batch: Callable[[], Any]) -> Any:
    return batch()


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(self, executor: Executor, **settings: Any) -> None:
        super().__init__(**settings)
        self._executor = executor
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return ALL_JOBS if n_jobs is None or n_jobs < 0 else n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        future = self._executor.submit(run_batch, func)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    # Its name before joblib 1.5.
    apply_async = submit

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in self._unfinished.copy():
            future.cancel()

    def terminate(self) -> None:
        self.reset_batch_stats()


def register(last: Executor) -> None:
    def make(executor: Executor = last, **settings: Any) -> Backend:
        return Backend(executor, **settings)

    register_parallel_backend("hq-tasks", make)
