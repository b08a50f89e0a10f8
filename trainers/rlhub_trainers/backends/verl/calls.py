"""Waits for Ray calls without ever hanging on a rank that has failed or died."""

import asyncio
import threading
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from ray.exceptions import RayActorError, RayError, RayTaskError

from rlhub import RunError
from rlhub.errors import describe

from ..requests import Interrupted, WeightsLost, WorkerLost

T = TypeVar("T")

_CANCEL_CHECK_SECONDS = 0.1
_DEATH_NOTICE_SECONDS = 3


class Watched:
    """For an actor whose death must end any wait."""

    async def live(self) -> None:
        await asyncio.Event().wait()


class Calls:
    """The first failure ends the wait, since the other ranks may be stuck in a collective. Nothing runs after it."""

    def __init__(self, cancel: threading.Event, logs: str) -> None:
        self.failure: RunError | None = None
        self._cancel = cancel
        self._logs = logs
        self._loop = asyncio.new_event_loop()
        self._lives: dict[asyncio.Future[Any], str] = {}

    @property
    def needs_logs(self) -> bool:
        return self._logs in str(self.failure)

    def watch(self, actor: Any, name: str) -> None:
        self._lives[asyncio.wrap_future(actor.live.remote().future(), loop=self._loop)] = name

    def all(self, calls: Iterable[Awaitable[T]], *, cancellable: bool = False) -> list[T]:
        """`calls` may be lazy: none is made after a failure."""
        if self.failure:
            raise self.failure
        return self._loop.run_until_complete(self._all(calls, cancellable))

    def close(self) -> None:
        for future in (*self._lives, *asyncio.all_tasks(self._loop)):
            if not future.cancel():
                future.exception()
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    async def _all(self, calls: Iterable[Awaitable[T]], cancellable: bool) -> list[T]:
        work: asyncio.Future[Any] = asyncio.gather(*calls)
        work.add_done_callback(lambda _: work.cancelled() or work.exception())  # it may be abandoned
        while not (work.done() or self._dead()):
            await asyncio.wait([work, *self._lives], timeout=_CANCEL_CHECK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if cancellable and self._cancel.is_set() and not work.done():
                raise Interrupted
        error = work.exception() if work.done() else None
        if work.done() and not error:
            return work.result()
        cause = error.cause if isinstance(error, RayTaskError) else error
        if self._lives and not isinstance(cause, RunError):  # a survivor's broken connection is reported sooner
            await asyncio.wait(self._lives, timeout=_DEATH_NOTICE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        self.failure = cause if isinstance(cause, WeightsLost) else WorkerLost(self._explain(cause))
        raise self.failure from error

    def _dead(self) -> list[tuple[str, BaseException | None]]:
        return [(name, life.exception()) for life, name in self._lives.items() if life.done()]

    def _explain(self, cause: BaseException | None) -> str:
        if isinstance(cause, RunError):
            return str(cause)
        if dead := self._dead():
            name, cause = dead[0]
            return f"{name} died ({_gist(cause)}). {self._logs}"
        if "out of memory" in str(cause).lower():
            return (
                "a GPU is out of memory; lower micro_batch_tokens or verl.rollout.gpu_memory_utilization, "
                "or set gradient_checkpointing=true or verl.actor.fsdp_config.optimizer_offload=true"
            )
        return f"a verl worker failed ({_gist(cause)}). {self._logs}"


def _gist(error: BaseException | None) -> str:
    """Ray's own errors are several paragraphs, with the reason last. Only its details are indented."""
    if isinstance(error, RayActorError) and "SYSTEM_ERROR" in str(error):
        return "it was killed or crashed; the system may be out of memory"
    if isinstance(error, RayError):
        return [line for line in str(error).strip().splitlines() if line[:1].strip()][-1][:600]
    return describe(error)[:600] if error else "no cause is known"
