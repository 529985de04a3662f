"""Gathers the requests that arrive while the model is busy, and answers them together."""

import asyncio
import collections
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

_log = logging.getLogger(__name__)
_LONGEST_WAIT = 5.0  # seconds. While a request has waited longer, new ones are turned away.


class Overloaded(Exception):
    """Too many requests are waiting."""


class Batcher[Job, Result]:
    """No request waits for company: a lone one is answered at once. `answer` runs in a thread of its own."""

    def __init__(self, answer: Callable[[Sequence[Job]], Sequence[Result]], batch: int, queue: int) -> None:
        self._answer, self._batch, self._queue = answer, batch, queue
        self._waiting: collections.deque[tuple[Job, asyncio.Future[Result], float]] = collections.deque()
        self._thread = ThreadPoolExecutor(1, "p5-answers")
        self._draining: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._waiting)

    async def submit(self, job: Job) -> Result:
        waiting, now = self._waiting, time.monotonic()
        if len(waiting) >= self._queue or (waiting and now - waiting[0][2] > _LONGEST_WAIT):
            raise Overloaded
        future = asyncio.get_running_loop().create_future()
        waiting.append((job, future, now))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            jobs, futures, _ = zip(
                *(self._waiting.popleft() for _ in range(min(len(self), self._batch))), strict=True
            )
            results = await asyncio.get_running_loop().run_in_executor(self._thread, self._results, jobs)
            for future, result in zip(futures, results, strict=True):
                if future.done():  # cancelled
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _results(self, jobs: Sequence[Job]) -> Sequence[Result | Exception]:
        """After a fault, each is tried alone, so that one request cannot fail the others."""
        try:
            return self._answer(jobs)
        except Exception as error:
            if len(jobs) == 1:
                return [error]
            _log.warning(f"A batch failed with {error!r}, so its requests are answered one by one.")
        return [result for job in jobs for result in self._results([job])]
