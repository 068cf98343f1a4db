"""A thread pool that never holds up the exit of its process."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Self, TypeVar

T = TypeVar("T")


class ThreadPool:
    """Runs functions in daemon threads.

    Python joins a ThreadPoolExecutor at exit, so a download that is waiting out an outage would block a stop.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.closed = False
        self.jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        for _ in range(count):
            threading.Thread(target=self._work, daemon=True).start()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        self.jobs.put((future, lambda: function(*arguments)))
        return future

    def _work(self) -> None:
        while self._run(self.jobs.get()):
            pass

    def _run(self, job: tuple[Future[Any], Callable[[], Any]] | None) -> bool:
        """Runs one job. It is a function of its own, so that an idle thread keeps no job's data alive."""
        if job is None:
            return False
        future, function = job
        if self.closed:
            future.cancel()
            return True
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        return True

    def close(self) -> None:
        self.closed = True
        for _ in range(self.count):
            self.jobs.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
