"""Turns SIGTERM and Ctrl-C into a request to stop at a point from which the run can resume."""

import asyncio
import signal
from collections.abc import Awaitable
from typing import Any, Self, TypeVar

from rlhub import RunError
from rlhub.concurrency import on_main_thread
from rlhub.progress import say

from .compute import Compute

T = TypeVar("T")


class Stopped(RunError):
    pass


class Interruption:
    def __init__(self, compute: Compute) -> None:
        self._compute = compute
        self._loop = asyncio.get_running_loop()
        self._signal: asyncio.Future[str] = self._loop.create_future()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if on_main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    async def unless_stopped(self, work: Awaitable[T]) -> T:
        """Abandons `work` when a signal has come. It must leave the weights alone."""
        task: asyncio.Future[Any] = asyncio.ensure_future(work)
        try:
            await asyncio.wait([task, self._signal], return_when=asyncio.FIRST_COMPLETED)
            if self._signal.done():
                self._compute.cancel.set()
                raise Stopped(f"stopped by {self._signal.result()}")
            return task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _handle(self, number: int, _: object) -> None:
        if number == signal.SIGINT:
            signal.signal(number, self._previous[number])  # a second Ctrl-C does not wait
        self._loop.call_soon_threadsafe(self._request, signal.Signals(number).name)

    def _request(self, name: str) -> None:
        if not self._signal.done():
            self._signal.set_result(name)
            say(f"{name}: saving a checkpoint, then stopping")
