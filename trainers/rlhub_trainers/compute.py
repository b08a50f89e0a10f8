"""The one thread that touches the model, which leaves the event loop free to keep deadlines."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Compute:
    def __init__(self) -> None:
        self.cancel = threading.Event()
        """Set this, and the backend gives up sampling or a pass of the model at its next chance."""
        self._thread = ThreadPoolExecutor(1, "rlhub-model")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel.set()
        self._thread.shutdown(cancel_futures=True)

    async def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))
