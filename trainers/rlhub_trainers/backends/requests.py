"""What a backend's sampler is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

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
    end_ids: frozenset[int] = frozenset()
    stop_texts: tuple[str, ...] = ()

    def stops(self, ids: Sequence[int], tokenizer: Any) -> bool:
        """Whether a reply ends with the last of these ids."""
        if ids[-1] in self.end_ids or not self.stop_texts:
            return ids[-1] in self.end_ids
        tail = decode(tokenizer, ids[-max(len(text.encode()) for text in self.stop_texts) - 1 :])
        return any(text in tail for text in self.stop_texts)


@dataclass(frozen=True)
class Completion:
    ids: list[int]
    logprobs: list[float]
    finish: Literal["stop", "length"]
    entropy: float | None
    """The mean over the reply's tokens, where the sampler can tell."""


def decode(tokenizer: Any, ids: Sequence[int]) -> str:
    return tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)


class WeightsLost(RunError):
    """The weights cannot be saved, or are not worth saving. The last checkpoint stands."""


class WorkerLost(WeightsLost):
    """A process that held part of them has failed or died."""


class Diverged(WeightsLost):
    def __str__(self) -> str:
        return "the model's output is NaN; start a new run with a lower optimizer.lr or precision=fp32"


class Interrupted(Exception):
    """Sampling was cancelled from another thread."""
