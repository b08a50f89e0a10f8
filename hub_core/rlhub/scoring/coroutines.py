"""Deadlines for async calls on the event loop, even for one that blocks the loop by mistake."""

import asyncio
import signal
import time
import types
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from typing import Any

from ..concurrency import on_main_thread
from ..errors import UsageError
from ..types import Score
from .calls import score_of_error
from .workers import Outcome, overdue

MAX_CONCURRENT_CALLS = 64


class _Blocked(BaseException):
    """Not an Exception, so that a reward's own `except Exception` lets it through."""


class Coroutines:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._held = 0.0  # seconds for which calls have held the loop

    async def run(
        self, function: Callable[..., Coroutine[Any, Any, Any]], arguments: tuple[Any, ...], timeout: float
    ) -> Outcome:
        late = False, Score(status="failed", feedback=overdue(timeout))
        async with self._slots:
            start, own = time.monotonic() - self._held, 0.0

            def remaining() -> float:
                """Time for which other calls held the loop is not this call's."""
                return timeout - (time.monotonic() - self._held - start + own)

            @types.coroutine
            def drive(coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
                nonlocal own
                thrown = None
                while True:
                    began = time.monotonic()
                    try:
                        with _interrupted_after(max(remaining(), 0.05)):
                            awaited = coroutine.throw(thrown) if thrown else coroutine.send(None)
                    except StopIteration as stop:
                        return stop.value
                    finally:
                        held = time.monotonic() - began
                        own += held
                        self._held += held
                    try:
                        thrown = yield awaited
                    except BaseException as error:
                        thrown = error

            async def attempt() -> Outcome:
                try:
                    return True, await drive(function(*arguments))
                except UsageError:
                    raise
                except _Blocked:
                    return late
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    return False, score_of_error(error)

            # Not wait_for, which would wait for a call that ignores being cancelled.
            task = asyncio.create_task(attempt())
            try:
                while not task.done() and remaining() > 0:
                    await asyncio.wait([task], timeout=remaining())
                return task.result() if task.done() else late
            finally:
                task.cancel()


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
