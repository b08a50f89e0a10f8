"""Loss terms, and the one place where they are reduced."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .rows import POLICY, SUPERVISED, Row


@dataclass(frozen=True)
class Tokens:
    """A micro-batch as a loss term sees it. Every tensor is [rows, longest target], and zero on padding."""

    rows: Sequence[Row]
    logprobs: Tensor
    entropy: Tensor | None = None

    def __getitem__(self, column: str) -> Tensor:
        """A column of the rows, such as `advantage` or `reference`."""
        return self._padded([row.column(column) for row in self.rows])

    @property
    def mask(self) -> Tensor:
        return self._padded([[1.0] * len(row.targets) for row in self.rows])

    @property
    def anchor(self) -> Tensor:
        """Log-probabilities under the weights that the step began with: what ratios are taken against."""
        return self._or("anchor", self.logprobs.detach())

    @property
    def sampler(self) -> Tensor:
        """The sampler's log-probabilities. For a row that was not sampled, the anchor."""
        return self._or("sampler", self.anchor)

    def _or(self, column: str, default: Tensor) -> Tensor:
        present = torch.tensor([[column in row.columns] for row in self.rows], device=default.device)
        return torch.where(present, self[column], default)

    def _padded(self, values: list[Sequence[float]]) -> Tensor:
        padded = pad_sequence([torch.as_tensor(own, dtype=torch.float32) for own in values], batch_first=True)
        return padded.to(self.logprobs.device)


@dataclass(frozen=True)
class LossTerm:
    name: str
    """A method's term replaces GRPO's of the same name: `policy`, `kl`, `entropy` or `supervised`."""
    per_token: Callable[[Tokens], Tensor]
    """Pure, and picklable. It gives each token's loss, and never averages."""
    kind: str = POLICY
    """The rows that it applies to."""
    needs_advantage: bool = False
    """It is zero where the advantage is, so such rows need no pass of the model."""
    needs_reference: bool = False
    """It reads the `reference` column."""
    needs_entropy: bool = False


def negative_log_likelihood(tokens: Tokens) -> Tensor:
    return -tokens.logprobs


SUPERVISED_TERM = LossTerm("supervised", negative_log_likelihood, SUPERVISED)


def normalise(rows: Sequence[Row], average: Literal["token", "episode"]) -> None:
    """Fixes each row's share of its kind's loss over the whole minibatch, before any is skipped or cut."""
    lengths: Counter[tuple[str, int, int]] = Counter()
    for row in rows:
        lengths[row.kind, row.group, row.episode] += len(row.targets)
    episodes = Counter(kind for kind, _, _ in lengths)
    tokens = {kind: sum(length for key, length in lengths.items() if key[0] == kind) for kind in episodes}
    for row in rows:
        episode_tokens = lengths[row.kind, row.group, row.episode]
        row.columns["episode_tokens"] = episode_tokens
        row.columns["share"] = 1 / (tokens[row.kind] if average == "token" else episodes[row.kind] * episode_tokens)


@dataclass(frozen=True)
class Loss:
    """The sum of the terms over normalised rows. It adds up over micro-batches, and so do its metrics."""

    terms: Sequence[LossTerm]

    @property
    def needs_entropy(self) -> bool:
        return any(term.needs_entropy for term in self.terms)

    def applies_to(self, row: Row) -> bool:
        has_advantage = any(row.column("advantage"))
        terms = [term for term in self.terms if term.kind == row.kind and row.targets]
        return any(has_advantage or not term.needs_advantage for term in terms)

    def __call__(self, tokens: Tokens) -> tuple[Tensor, dict[str, float]]:
        total = tokens.logprobs.sum() * 0
        metrics = {}
        for kind in dict.fromkeys(term.kind for term in self.terms):
            if not (chosen := [index for index, row in enumerate(tokens.rows) if row.kind == kind]):
                continue
            rows = [tokens.rows[index] for index in chosen]
            part = chosen, slice(max(len(row.targets) for row in rows))
            own = Tokens(rows, tokens.logprobs[part], None if tokens.entropy is None else tokens.entropy[part])
            weight = own._padded([row.column("weight", 1.0) for row in rows]) * own["share"]
            for term in self.terms:
                if term.kind == kind:
                    loss = torch.where(weight != 0, term.per_token(own) * weight, 0).sum()
                    metrics[f"loss/{term.name}"] = loss.item()
                    total = total + loss
        metrics["gap_sum"] = (tokens.anchor - tokens.sampler).abs().sum().item()
        metrics["gap_tokens"] = sum(len(row.targets) for row in tokens.rows if "sampler" in row.columns)
        return total, metrics
