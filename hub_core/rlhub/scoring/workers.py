"""A pool of warm, killable processes. Every call has its own deadline, which starts with its work.

Calls travel in batches and answers come back one by one, so a hang or a crash costs exactly one call.
A thread minds each process, which keeps deadlines true however busy the event loop is.
"""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from ..errors import RunError, UsageError, describe
from .process import LOAD_SECONDS, HostLost, Outcome, Process, Worker
from .shipping import pack

MAX_DEFAULT_WORKERS = 8
_BATCH_SECONDS = 0.02


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Target:
    """A callable as workers receive it."""

    def __init__(self, function: Callable[..., Any], name: str, timeout: float) -> None:
        self.name = name
        self.timeout = timeout
        self.seconds_a_call = _BATCH_SECONDS
        try:
            self.payload = pack(function)
        except Exception as error:
            raise UsageError(
                f"{name} cannot be sent to a worker ({describe(error)}); "
                "create that object inside the function, or move the function to a file"
            ) from error


@dataclass
class _Job:
    target: Target
    calls: Sequence[tuple[Any, ...]]
    outcomes: list[Any]
    future: asyncio.Future[list[Outcome]]
    unanswered: int


class Workers:
    def __init__(self, size: int | None = None) -> None:
        self.size = size or min(usable_cores(), MAX_DEFAULT_WORKERS)
        self._queue: deque[tuple[_Job, int]] = deque()
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._processes: dict[int, Worker] = {}
        self._start: Callable[[int], Worker] = lambda slot: Process()
        self._idle = 0
        self._closed = False

    def relocate(self, size: int, start: Callable[[int], Worker]) -> None:
        """Before the first call: has `start(slot)` make each worker."""
        self.size, self._start = size, start

    async def run(self, target: Target, calls: Sequence[tuple[Any, ...]]) -> list[Outcome]:
        if not calls:
            return []
        job = _Job(target, calls, [None] * len(calls), asyncio.get_running_loop().create_future(), len(calls))
        with self._changed:
            self._queue.extend((job, index) for index in range(len(calls)))
            for _ in range(min(len(self._queue) - self._idle, self.size - len(self._threads))):
                self._threads.append(threading.Thread(target=self._mind, args=[len(self._threads)], daemon=True))
                self._threads[-1].start()
            self._changed.notify(len(calls))
        return await job.future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            for process in self._processes.values():
                process.kill()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _mind(self, slot: int) -> None:
        while batch := self._take():
            try:
                outcomes = _run(self._process(slot), batch[0][0].target, [job.calls[index] for job, index in batch])
            except HostLost:
                outcomes = []
            except Exception as error:
                if slot in self._processes:
                    self._processes[slot].close()
                self._settle([job for job, _ in batch], error)
                continue
            finished = []
            with self._changed:
                self._queue.extendleft(reversed(batch[len(outcomes) :]))
                self._changed.notify(len(batch) - len(outcomes))
                for (job, index), outcome in zip(batch, outcomes, strict=False):
                    job.outcomes[index] = outcome
                    job.unanswered -= 1
                    if not job.unanswered:
                        finished.append(job)
            self._settle(finished)
        if slot in self._processes:
            self._processes[slot].close()

    def _process(self, slot: int) -> Worker:
        with self._changed:
            if self._closed:
                raise RunError("the workers are closed")
            process = self._processes.get(slot)
            if process and process.alive:
                return process
            if process:
                process.close()
            process = self._processes[slot] = self._start(slot)
            return process

    def _take(self) -> list[tuple[_Job, int]]:
        """The next calls for one target: enough to hide the round trip, and no more than a fair share."""
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._queue or self._closed)
            self._idle -= 1
            if self._closed:
                return []
            batch = [self._queue.popleft()]
            target = batch[0][0].target
            size = min(_BATCH_SECONDS / max(target.seconds_a_call, 1e-5), len(self._queue) / self.size)
            while len(batch) < size and self._queue[0][0].target is target:
                batch.append(self._queue.popleft())
            return batch

    def _settle(self, jobs: list[_Job], error: Exception | None = None) -> None:
        def settle() -> None:
            for job in jobs:
                if not job.future.done():
                    job.future.set_exception(error) if error else job.future.set_result(job.outcomes)

        if jobs and not self._closed:
            jobs[0].future.get_loop().call_soon_threadsafe(settle)


def _run(worker: Worker, target: Target, calls: list[tuple[Any, ...]]) -> list[Outcome]:
    def exchange(key: int | None, calls: list[tuple[Any, ...]], timeout: float) -> list[Outcome]:
        # One by one, so that a call which changes its arguments changes only its own.
        outcomes = worker.exchange(key, [cloudpickle.dumps(call) for call in calls], timeout)
        for _, problem in outcomes:
            if isinstance(problem, UsageError):
                raise problem
        return outcomes

    if id(target) not in worker.loaded:
        [(loaded, problem)] = exchange(None, [(id(target), *target.payload)], LOAD_SECONDS)
        if not loaded:
            raise RunError(f"a worker could not load {target.name}: {problem.feedback}")
        worker.loaded[id(target)] = target
    start = time.monotonic()
    outcomes = exchange(id(target), calls, target.timeout)
    target.seconds_a_call = (time.monotonic() - start) / len(outcomes)
    return outcomes
