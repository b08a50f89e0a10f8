"""Rows: what the backend trains on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rlhub import Group

POLICY = "policy"
SUPERVISED = "supervised"

Advantage = float | Sequence[float | Sequence[float]] | None
"""For an episode: one number, or for each turn one number or one for each token. None leaves it out of the loss."""


@dataclass
class Row:
    """Target tokens under a context. Only the targets carry loss."""

    context: Sequence[int]
    targets: Sequence[int]
    kind: str = POLICY
    """Each kind has its own loss terms and its own denominator."""
    group: int = 0
    """The index of the row's group in the step. A minibatch holds whole groups."""
    episode: int = 0
    """Rows of one kind and group with the same number are one episode."""
    columns: dict[str, float | Sequence[float]] = field(default_factory=dict)
    """One number for the row or one for each target: `advantage`, `weight`, `sampler` and any of a method's own."""

    def edited(self, *, context: Sequence[int] | None = None, targets: Sequence[int] | None = None) -> "Row":
        """A copy with other tokens. It was never sampled, so it loses its log-probabilities."""
        columns = {
            name: values
            for name, values in self.columns.items()
            if name not in ("sampler", "anchor", "reference") and (targets is None or isinstance(values, int | float))
        }
        context, targets = self.context if context is None else context, self.targets if targets is None else targets
        return replace(self, context=context, targets=targets, columns=columns)

    def cut(self, length: int) -> "Row":
        """A copy with only the first targets. They were sampled as they stand, so every column stays."""
        columns = {name: own if isinstance(own, int | float) else own[:length] for name, own in self.columns.items()}
        return replace(self, targets=self.targets[:length], columns=columns)

    def scale(self, factor: float | Sequence[float]) -> None:
        """Multiplies the loss of the row, or of each of its targets. Denominators stay as they were."""
        self.columns["weight"] = [
            old * new for old, new in zip(self.column("weight", 1.0), self._spread(factor), strict=True)
        ]

    def column(self, name: str, default: float = 0.0) -> Sequence[float]:
        return self._spread(self.columns.get(name, default))

    def _spread(self, values: float | Sequence[float]) -> Sequence[float]:
        return [values] * len(self.targets) if isinstance(values, int | float) else values


def policy_rows(groups: Sequence[Group], advantages: Sequence[Sequence[Advantage]]) -> list[Row]:
    """One row a turn: the ids that were sampled, under the ids that they were sampled with."""
    rows = []
    for number, (group, own) in enumerate(zip(groups, advantages, strict=True)):
        for place, (episode, score, advantage) in enumerate(zip(group.episodes, group.scores, own, strict=True)):
            if advantage is None or score.status == "failed":
                continue
            by_turn = [advantage] * len(episode.turns) if isinstance(advantage, int | float) else advantage
            for turn, values in zip(episode.turns, by_turn, strict=True):
                if turn.context_ids and turn.reply_ids:
                    columns = {"advantage": values, "weight": group.weight}
                    columns |= {"sampler": turn.logprobs} if turn.logprobs else {}
                    rows.append(Row(turn.context_ids, turn.reply_ids, POLICY, number, place, columns))
    return rows


def is_flat(advantages: Advantage | Sequence[Advantage]) -> bool:
    if advantages is None or isinstance(advantages, int | float):
        return not advantages
    return all(map(is_flat, advantages))
