"""Averages, pass@k and confidence intervals. Replies to one task are not independent, so the task is the unit."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from .environment import Environment
from .scoring.scorer import invalid_value
from .types import Group

_Z = 1.959964
_T_BY_DEGREES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}


def pass_at_k(samples: int, successes: int, k: int) -> float:
    """The unbiased chance that k of these samples hold a success."""
    return 1 - math.comb(samples - successes, k) / math.comb(samples, k)


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def mean_interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval."""
    if (degrees := len(values) - 1) < 1:
        return None
    t = _T_BY_DEGREES.get(degrees) or _Z + 2.3723 / degrees + 2.8225 / degrees**2 + 2.556 / degrees**3
    half = t * _standard_error(values)
    return [mean(values) - half, mean(values) + half]


def rate_interval(rates: Sequence[float], samples: int) -> list[float]:
    """Wilson's 95% interval, at the sample size that the spread between tasks implies."""
    rate = mean(rates)
    error = _standard_error(rates) if len(rates) > 1 else 0.0
    size = min(max(rate * (1 - rate) / error**2, len(rates)), samples) if error > 1e-12 else len(rates)
    centre = rate + _Z**2 / (2 * size)
    half = _Z * math.sqrt(rate * (1 - rate) / size + _Z**2 / (4 * size**2))
    low, high = ((centre + side * half) / (1 + _Z**2 / size) for side in (-1, 1))
    return [max(0.0, min(low, rate)), min(1.0, max(high, rate))]


def _standard_error(values: Sequence[float]) -> float:
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) * (len(values) - 1))


@dataclass
class Tally:
    """What one policy scored in one environment. It is JSON data, so that a checkpoint can hold it."""

    exhaustive: bool = False
    """Each group is every reply that the policy could give, not a sample of them."""
    tasks: list[tuple[int, int, int, float]] = field(default_factory=list)
    """For each task: scored episodes, invalid ones, successes, and the sum of the valid values."""
    counts: dict[str, int] = field(default_factory=dict)
    parts: dict[str, list[float]] = field(default_factory=dict)
    measures: dict[str, list[float]] = field(default_factory=dict)
    invalid_value: float = -1.0
    has_success: bool = False

    def add(self, group: Group, env: Environment) -> None:
        counts: Counter[str] = Counter(score.status for score in group.scores)
        counts["cut"] = sum(any(turn.finish == "length" for turn in episode.turns) for episode in group.episodes)
        counts["too_long"] = group.too_long
        for name, count in counts.items():
            self.counts[name] = self.counts.get(name, 0) + count
        scored = [pair for pair in zip(group.episodes, group.scores, strict=True) if pair[1].value is not None]
        if not scored:
            return
        total = 0.0
        for episode, score in scored:
            value = score.value or 0.0
            total += value if score.status == "ok" else 0.0
            self.invalid_value = min(self.invalid_value, invalid_value(value) if score.status == "ok" else value)
            self.has_success |= score.success is not None
            for sums, figures in ((self.parts, score.parts), (self.measures, env.measure(episode, score))):
                for name, figure in figures.items():
                    amount, count = figure if isinstance(figure, tuple) else (figure, 1)  # type: ignore[assignment]
                    entry = sums.setdefault(name, [0.0, 0.0])
                    entry[0] += amount / len(scored)
                    entry[1] += count / len(scored)
        self.tasks.append((len(scored), counts["invalid"], sum(bool(score.success) for _, score in scored), total))

    def summary(self, beside: Iterable["Tally"] = (), samples: int = 1) -> dict[str, Any]:
        """The figures. Tallies that stand side by side count an invalid reply alike, below all their valid ones."""
        together = [self, *beside]
        floor = min(tally.invalid_value for tally in together)
        counts = defaultdict(int, self.counts)
        scored = counts["ok"] + counts["invalid"]
        values = [(total + invalid * floor) / size for size, invalid, _, total in self.tasks]
        rates = [successes / size for size, _, successes, _ in self.tasks]
        has_success = bool(rates) and any(tally.has_success for tally in together)
        ks = sorted({samples, *(2**power for power in range(samples.bit_length()))}) if has_success else []
        return {
            "tasks": len(self.tasks),
            "episodes": scored + counts["failed"],
            "mean": mean(values) if values else None,
            "mean_interval": mean_interval(values),
            "success": mean(rates) if has_success else None,
            "success_interval": rate_interval(rates, scored) if has_success else None,
            "pass_at_k": {str(k): mean(chances) for k in ks if (chances := self._passes(k))},
            **{name: counts[name] for name in ("invalid", "failed", "cut", "too_long")},
            "invalid_share": mean([invalid / size for size, invalid, _, _ in self.tasks]) if values else None,
            "invalid_value": floor,
            "parts": {name: total / count for name, (total, count) in self.parts.items()},
            "measures": {name: total / count for name, (total, count) in self.measures.items() if count},
        }

    def _passes(self, k: int) -> list[float]:
        if self.exhaustive:
            return [1 - (1 - successes / size) ** k for size, _, successes, _ in self.tasks]
        return [pass_at_k(size, successes, k) for size, _, successes, _ in self.tasks if size >= k]
