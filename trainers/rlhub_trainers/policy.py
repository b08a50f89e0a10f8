"""A backend's model as a policy."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rlhub import Message, Turn
from rlhub.evaluation import evaluation_sampling
from rlhub.settings import Recipe, Sampling

from .backends import Backend, backend_class
from .backends.requests import Completion, Request
from .compute import Compute


class BackendPolicy:
    """Calls that arrive together are sampled as one batch."""

    def __init__(self, backend: Backend, compute: Compute, sampling: Sampling, *, reference: bool = False) -> None:
        self.backend = backend
        self.compute = compute
        self.prefill = sampling.prefill
        self.reference = reference
        self.decoding = backend.chat.decoding(sampling.temperature, sampling.top_p)
        self._requests: list[Request] = []
        self._batch: asyncio.Future[list[Completion]] | None = None

    async def respond(self, context: list[Message], seed: int) -> Turn:
        chat = self.backend.chat
        prompt, reasoning_open = chat.prompt(context, self.prefill)
        place = len(self._requests)
        self._requests.append(Request(prompt, chat.room(prompt), seed))
        self._batch = self._batch or asyncio.ensure_future(self._sample())
        return chat.turn(context, prompt, reasoning_open, self.prefill, (await self._batch)[place])

    async def _sample(self) -> list[Completion]:
        requests, self._requests, self._batch = self._requests, [], None
        return await self.compute(self.backend.sample, requests, self.decoding, self.reference)


@asynccontextmanager
async def local_policy(recipe: Recipe) -> AsyncIterator[BackendPolicy]:
    """The policy behind `rlhub eval` without a server."""
    with Compute() as compute:
        backend = await compute(backend_class("local"), recipe, compute.cancel, False)
        yield BackendPolicy(backend, compute, evaluation_sampling(recipe))
