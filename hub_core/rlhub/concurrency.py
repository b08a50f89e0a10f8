"""Event-loop plumbing that works in scripts and in notebooks alike."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WIND_DOWN_SECONDS = 2


class _Threads(ThreadPoolExecutor):
    """A new daemon thread for each call. In a pool, calls that hang would starve the rest and block the exit."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function(*arguments, **options))
            except BaseException as error:
                future.set_exception(error)

        future.set_running_or_notify_cancel()
        threading.Thread(target=run, daemon=True).start()
        return future


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine on a loop of its own. Ctrl-C cancels it and lets it clean up."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Threads())
    task = loop.create_task(coroutine)

    def run() -> T:
        try:
            return loop.run_until_complete(task)
        finally:
            loop.run_until_complete(_wind_down(task))
            loop.close()

    if asyncio._get_running_loop() is None:
        return run()
    with ThreadPoolExecutor(1) as thread:  # a notebook's own loop occupies this thread
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise


async def _wind_down(main: asyncio.Task[Any]) -> None:
    """Unlike asyncio.run, this does not wait for ever for a reward that ignores being cancelled."""
    main.cancel()
    await asyncio.gather(main, return_exceptions=True)
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=_WIND_DOWN_SECONDS)


def on_main_thread() -> bool:
    """Signal handlers can be set only there."""
    return threading.current_thread() is threading.main_thread()


async def together(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but the first error cancels the rest."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def in_order(function: Callable[[T], Awaitable[R]], items: Iterable[T], window: int) -> AsyncIterator[R]:
    """The results in the items' order, with at most `window` under way."""
    running: deque[asyncio.Future[R]] = deque()
    try:
        for item in items:
            running.append(asyncio.ensure_future(function(item)))
            if len(running) >= window:
                yield await running.popleft()
        while running:
            yield await running.popleft()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
