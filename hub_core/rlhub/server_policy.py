"""A policy behind an OpenAI-compatible chat completions API."""

import asyncio
import json
import logging
import os
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import aiohttp
import stamina

from .answers import FreeText
from .credentials import HIDDEN, without_credentials
from .errors import Invalid, PromptTooLong, Refused, RunError, UsageError, describe, excerpt
from .settings import Sampling
from .types import Message, Turn

T = TypeVar("T")

ATTEMPTS = 6
MAX_WAIT_SECONDS = 120
REQUEST_SECONDS = 1800

_TOO_LONG = re.compile(r"context[ _](length|size|window)|maximum model length|prompt is too long", re.IGNORECASE)
_FILTERED = re.compile(r"content[ _](filter|policy|management)|invalid_prompt", re.IGNORECASE)

logging.getLogger("stamina").addHandler(logging.NullHandler())  # else each retry prints a bare event name


class _Transient(Exception):
    def __init__(self, cause: str, wait: float | None = None) -> None:
        super().__init__(cause)
        self.wait = wait


class ServerPolicy:
    """Use it in an `async with` block."""

    def __init__(
        self, model: str, base_url: str, sampling: Sampling | None = None, api_key_env: str = "OPENAI_API_KEY"
    ) -> None:
        self.where = without_credentials(base_url)
        try:
            parts = urlsplit(base_url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise UsageError(f"{self.where} is no URL; write --base-url http://HOST:PORT/v1") from None
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self.url = parts._replace(path=f"{path}/chat/completions").geturl()
        self.sampling = sampling = sampling or Sampling()
        self.api_key_env = api_key_env
        self.key = "" if parts.username else os.environ.get(api_key_env, "").strip()
        limit = "max_completion_tokens" if parts.hostname == "api.openai.com" else "max_tokens"
        self.options: dict[str, Any] = {"model": model, "temperature": sampling.temperature, "top_p": sampling.top_p}
        self.options[limit] = sampling.max_tokens
        if sampling.chat_template:
            self.options["chat_template_kwargs"] = sampling.chat_template
        if sampling.prefill:
            self.options |= {"continue_final_message": True, "add_generation_prompt": False}

    async def __aenter__(self) -> Self:
        self.slots = asyncio.Semaphore(self.sampling.concurrency)
        self.session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {self.key}"} if self.key else None,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=REQUEST_SECONDS, sock_connect=30),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    async def respond(self, context: list[Message], seed: int = 0) -> Turn:
        return await self._patiently(context, lambda turn: turn)

    async def ask(self, context: list[Message], read: Callable[[str], T]) -> T:
        """What `read` makes of the reply, as for a judge's verdict. While it raises ValueError, this asks again."""
        try:
            return await self._patiently(context, lambda turn: read(FreeText().parse(turn)))
        except PromptTooLong:  # as a failure, it would let long replies escape their verdict
            raise Invalid("the reply is too long for the judge") from None

    async def _patiently(self, context: list[Message], read: Callable[[Turn], T]) -> T:
        try:
            async with self.slots:
                return await self._attempt(context, read)
        except _Transient as error:
            raise RunError(f"{self.where} gave no reply in {ATTEMPTS} attempts ({error}); check the server") from None

    @stamina.retry(
        on=lambda error: isinstance(error, _Transient) and (error.wait or True),
        attempts=ATTEMPTS,
        timeout=None,
        wait_initial=0.25,
        wait_max=MAX_WAIT_SECONDS,
        wait_jitter=0.25,
    )
    async def _attempt(self, context: list[Message], read: Callable[[Turn], T]) -> T:
        prefill = self.sampling.prefill
        messages = [*context, {"role": "assistant", "content": prefill}] if prefill else context
        text, cut = await self._post({**self.options, "messages": messages})
        text = text.removeprefix(prefill)
        # A server would leave the stop text out, and with it the tag that closes the answer.
        if ends := [text.index(stop) + len(stop) for stop in self.sampling.stop if stop in text]:
            text, cut = text[: min(ends)], False
        try:
            return read(Turn(context, prefill + text, "length" if cut else "stop"))
        except (ValueError, Invalid) as error:
            raise _Transient(f"{excerpt(text)} is no verdict: {error}") from None

    async def _post(self, request: dict[str, Any]) -> tuple[str, bool]:
        try:
            async with self.session.post(self.url, json=request, allow_redirects=False) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Transient(without_credentials(describe(error))) from None
        if response.status == 200:
            try:
                return _reply(json.loads(body)["choices"][0])
            except (ValueError, LookupError, TypeError, AttributeError):
                raise _Transient(f"{self._quoted(body)} is not a chat completion") from None
        cause = f"HTTP {response.status}: {self._quoted(body)}"
        if response.status in (408, 409, 429) or response.status >= 500:
            raise _Transient(cause, _retry_after(response.headers.get("Retry-After", "")))
        if response.status == 413 or _TOO_LONG.search(body.decode(errors="replace")):
            raise PromptTooLong
        if _FILTERED.search(body.decode(errors="replace")):
            raise Refused(cause)
        cure = f"set {self.api_key_env}" if response.status in (401, 403) else "check --model and --base-url (/v1?)"
        raise UsageError(f"{self.where} answered {cause}; {cure}")

    def _quoted(self, body: bytes) -> str:
        text = body.decode(errors="replace")
        return excerpt(text.replace(self.key, HIDDEN) if self.key else text, 300)


def _reply(choice: dict[str, Any]) -> tuple[str, bool]:
    if choice.get("finish_reason") in ("error", "abort"):
        raise _Transient("the server broke the reply off")
    message, cut = choice["message"], choice.get("finish_reason") == "length"
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part.get("text", "") for part in text)
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        text = f"<think>{reasoning}" + ("" if cut and not text else f"</think>{text}")
    return "" + text, cut


def _retry_after(header: str) -> float | None:
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return None
    return min(max(seconds, 0.0), MAX_WAIT_SECONDS)
