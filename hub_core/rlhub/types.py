"""The vocabulary that environments, rewards, policies and trainers share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

Message = dict[str, Any]
Status = Literal["ok", "invalid", "failed"]
Split = Literal["train", "test", "all"]


@dataclass(frozen=True)
class Task:
    id: str
    messages: list[Message]
    data: Mapping[str, Any] = field(default_factory=dict)
    """Never shown to the policy."""
    env: str = ""
    """Which environment of a run this belongs to. rlhub fills it in."""


@dataclass
class Turn:
    context: list[Message]
    reply: str
    finish: Literal["stop", "length"] = "stop"
    reasoning_open: bool = False
    """The chat template opened a reasoning block, which the reply has to close."""
    context_ids: Sequence[int] | None = None
    reply_ids: Sequence[int] | None = None
    logprobs: Sequence[float] | None = None
    entropy: float | None = None


@dataclass(frozen=True)
class Span:
    """Credit for the characters `start:end` of one turn's reply."""

    turn: int
    start: int
    end: int
    value: float


@dataclass
class Score:
    value: float | None = None
    status: Status = "ok"
    """`invalid` is the policy's fault. `failed` is the grader's, and has no value."""
    success: bool | None = None
    parts: dict[str, float] = field(default_factory=dict)
    credit: list[float] | list[Span] | None = None
    """One number for each turn, or spans."""
    parsed: Any = None
    feedback: str | None = None


@dataclass
class Episode:
    task: Task
    turns: list[Turn] = field(default_factory=list)
    seed: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    """What the environment remembers between turns. It must be JSON data."""
    verdict: Score | None = None
    """Set when play itself broke off as `invalid` or `failed`; no reward is then asked."""

    @property
    def reply(self) -> str:
        return self.turns[-1].reply


@dataclass
class Group:
    """Scored episodes that share a baseline."""

    task: Task
    episodes: list[Episode]
    scores: list[Score]
    too_long: int = 0
    """Episodes left out because their prompt did not fit."""
    weight: float = 1.0
    """Scales the group's loss."""
    aided: bool = False
    """A method helped the policy, so these scores stay out of the headline figures."""
    pooled_with: "Group | None" = field(default=None, repr=False, compare=False)
    """Groups that name the same group here share one baseline."""


class Policy(Protocol):
    async def respond(self, context: list[Message], seed: int) -> Turn: ...
