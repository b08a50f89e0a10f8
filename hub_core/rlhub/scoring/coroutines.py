"""Deadlines for async calls on the event loop, even for one that blocks the loop by mistake."""

import asyncio
import signal
import time
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from ..concurrency import on_main_thread
from ..types import Score
from .calls import score_of_error
from .process import Outcome, overdue

MAX_CONCURRENT_CALLS = 64


class _Blocked(BaseException):
    """Not an Exception, so that a reward's own `except Exception` lets it through."""


class _Call:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.held = 0.0
        """Seconds for which it, and the tasks that it started, held the loop."""


_CURRENT: ContextVar[_Call | None] = ContextVar("call", default=None)


class Coroutines:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._held = 0.0

    async def run(
        self, function: Callable[..., Coroutine[Any, Any, Any]], arguments: tuple[Any, ...], timeout: float
    ) -> Outcome:
        asyncio.get_running_loop().set_task_factory(self._create_task)
        late = False, Score(status="failed", feedback=overdue(timeout))
        call = _Call(timeout)

        async def attempt() -> Outcome:
            _CURRENT.set(call)
            try:
                return True, await self._guarded(function(*deepcopy(arguments)), call)
            except _Blocked:
                return late
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                return False, score_of_error(error)

        async with self._slots:
            start = time.monotonic() - self._held
            task = asyncio.create_task(attempt())
            try:
                # Time for which other calls held the loop is not this call's.
                while not task.done() and (left := timeout - (time.monotonic() - self._held - start + call.held)) > 0:
                    await asyncio.wait([task], timeout=left)  # wait_for would wait for a call that ignores cancelling
                return task.result() if task.done() else late
            finally:
                task.cancel()

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> "asyncio.Task[Any]":
        """A task that a call starts is guarded as the call is."""
        if (call := _CURRENT.get()) is None:
            return asyncio.Task(coroutine, loop=loop, **options)

        async def guarded() -> Any:
            return await self._guarded(coroutine, call)

        task = asyncio.Task(guarded(), loop=loop, **options)
        task.add_done_callback(lambda _: coroutine.close())  # it may be cancelled before it starts
        return task

    @types.coroutine
    def _guarded(self, coroutine: Coroutine[Any, Any, Any], call: _Call) -> Generator[Any, Any, Any]:
        """Runs each stretch between two awaits under an alarm, and books its time."""
        thrown = None
        while True:
            began = time.monotonic()
            try:
                with _interrupted_after(call.timeout):
                    awaited = coroutine.throw(thrown) if thrown else coroutine.send(None)
            except StopIteration as stop:
                return stop.value
            finally:
                held = time.monotonic() - began
                call.held += held
                self._held += held
            try:
                thrown = yield awaited
            except BaseException as error:
                thrown = error


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    if not on_main_thread():
        yield
        return

    def interrupt(*_: Any) -> None:
        raise _Blocked

    handler = signal.signal(signal.SIGALRM, interrupt)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
