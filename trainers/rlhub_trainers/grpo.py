"""GRPO, written on the same stages as any other method."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from rlhub import Group, UsageError

from .rows import POLICY, Advantage, Row
from .stages import Method, stage

if TYPE_CHECKING:  # `rlhub show grpo` works without torch
    from torch import Tensor

    from .losses import LossTerm, Tokens
    from .run import Run

_MAX_LOG_RATIO = 20.0


class Grpo(Method):
    """Group-relative advantages and the clipped policy gradient (arXiv 2402.03300).

    Every run has it; other methods replace or wrap its stages.
    """

    clip: float = Field(0.2, gt=0, le=1)
    """How far the ratio may fall below 1 before its gradient stops."""
    clip_high: float | None = Field(None, gt=0)
    """How far it may rise above 1. By default, `clip`."""
    kl: float = Field(0.0, ge=0)
    """The weight of the KL estimate against the weights that RL began with."""
    entropy: float = Field(0.0, ge=0)
    """The weight of a bonus for entropy, which keeps a group's replies varied."""
    advantage: Literal["std", "mean"] = "std"
    """Subtract the group's mean and divide by its standard deviation, or only subtract."""
    ratio: Literal["token", "sequence"] = "token"
    """`sequence` is GSPO's ratio: the geometric mean over an episode's tokens."""
    max_correction: float = Field(2.0, ge=1)
    """The cap on a token's weight that corrects for the gap between sampler and trainer."""

    @stage
    def check(self, run: "Run") -> None:
        if run.recipe.steps and run.recipe.sampling.temperature == 0:
            raise UsageError("at temperature 0 a group's replies are all alike; raise sampling.temperature")
        if run.recipe.steps and run.recipe.group_size < 2 and len(run.methods) == 1:
            raise UsageError("a group of one has no relative advantage; raise group_size")

    @stage
    def advantages(self, groups: list[Group], rewards: list[list[float | None]]) -> list[list[Advantage]]:
        keys = [id(group.pooled_with or group) for group in groups]
        pools: dict[int, list[float | None]] = defaultdict(list)
        for key, own in zip(keys, rewards, strict=True):
            pools[key] += own
        values = {key: iter(relative(pool, scaled=self.advantage == "std")) for key, pool in pools.items()}
        return [list(islice(values[key], len(own))) for key, own in zip(keys, rewards, strict=True)]

    @stage
    def reweight(self, run: "Run", rows: list[Row]) -> None:
        """GSPO's ratio spans an episode, so each of its rows learns how far the others have moved."""
        if self.ratio == "token":
            return
        episodes = defaultdict(list)
        for row in rows:
            if row.kind == POLICY and "anchor" in row.columns:
                episodes[row.group, row.episode].append(row)
        split = [row for turns in episodes.values() if len(turns) > 1 for row in turns]
        now = run.backend.logprobs(split)
        moved = {id(row): sum(own) - sum(row.column("anchor")) for row, own in zip(split, now, strict=True)}
        for row in split:
            others = [other for other in episodes[row.group, row.episode] if other is not row]
            row.columns["other_log_ratio"] = sum(moved[id(other)] for other in others)

    @stage
    def token_loss(self) -> "list[LossTerm]":
        from .losses import SUPERVISED_TERM, LossTerm

        surrogate = _Surrogate(self.clip, self.clip_high or self.clip, self.ratio == "sequence", self.max_correction)
        terms = [LossTerm("policy", surrogate, needs_advantage=True), SUPERVISED_TERM]
        if self.kl:
            terms.append(LossTerm("kl", partial(_kl, self.kl), needs_reference=True))
        if self.entropy:
            terms.append(LossTerm("entropy", partial(_entropy_bonus, self.entropy), needs_entropy=True))
        return terms


def relative(rewards: list[float | None], *, scaled: bool) -> list[Advantage]:
    """Each reward against the group's scored ones. A failed score gets None."""
    scored = [reward for reward in rewards if reward is not None]
    # Rounding alone must not be scaled up into a signal.
    if len(scored) < 2 or math.isclose(min(scored), max(scored), rel_tol=1e-12):
        return [None if reward is None else 0.0 for reward in rewards]
    mean = math.fsum(scored) / len(scored)
    spread = math.hypot(*(reward - mean for reward in scored)) / math.sqrt(len(scored) - 1) + 1e-6 if scaled else 1.0
    return [None if reward is None else (reward - mean) / spread for reward in rewards]


@dataclass(frozen=True)
class _Surrogate:
    low: float
    high: float
    by_sequence: bool
    max_correction: float

    def __call__(self, tokens: "Tokens") -> "Tensor":
        anchor = tokens.anchor
        log_ratio = tokens.logprobs - anchor
        if self.by_sequence:
            # The value is the episode's mean and the gradient each token's own, which allows per-token advantages.
            total = log_ratio.detach().sum(1, keepdim=True) + tokens["other_log_ratio"]
            log_ratio = log_ratio - log_ratio.detach() + total / tokens["episode_tokens"].clamp(min=1)
        ratio = log_ratio.clamp(max=_MAX_LOG_RATIO).exp()
        advantage = tokens["advantage"]
        gain = (ratio * advantage).minimum(ratio.clamp(1 - self.low, 1 + self.high) * advantage)
        return -gain * (anchor - tokens.sampler).exp().clamp(max=self.max_correction)


def _kl(weight: float, tokens: "Tokens") -> "Tensor":
    gap = (tokens["reference"] - tokens.logprobs).clamp(max=_MAX_LOG_RATIO)
    return weight * (gap.expm1() - gap)


def _entropy_bonus(weight: float, tokens: "Tokens") -> "Tensor":
    assert tokens.entropy is not None
    return -weight * tokens.entropy
