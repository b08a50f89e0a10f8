"""What a backend's sampler is asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from rlhub import RunError


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    max_tokens: int
    seed: int


@dataclass(frozen=True)
class Decoding:
    temperature: float
    top_p: float
    stops: Callable[[Sequence[int]], bool]
    """Whether a reply ends with the last of these ids."""


@dataclass(frozen=True)
class Completion:
    ids: list[int]
    logprobs: list[float]
    finish: Literal["stop", "length"]
    entropy: float | None
    """The mean over the reply's tokens, where the sampler can tell."""


class Diverged(RunError):
    """The weights give NaN, so they are not worth a checkpoint."""


class Interrupted(Exception):
    """Sampling was cancelled from another thread."""
