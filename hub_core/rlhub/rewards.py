"""Rewards: plain functions, classes with options, and their sums and gates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from .conversion import parse_number
from .errors import UsageError, excerpt
from .options import Options
from .scoring.calls import Function
from .sources import resolve
from .types import Score, Span

Bounds = tuple[float, float]
F = TypeVar("F", bound=Callable[..., Any])


class Reward(Options):
    """A reward with options. Give it a `__call__` that asks for its inputs as a plain function does."""


def bounded(low: float, high: float) -> Callable[[F], F]:
    """Declares a reward's range. A value outside it is `failed`, and `invalid` always scores below it."""

    def declare(function: F) -> F:
        function.bounds = (low, high)  # type: ignore[attr-defined]
        return function

    return declare


class Composite:
    """A reward made of others. Each part runs under its own deadline."""

    parts: list["Function | Composite"]
    name: str
    bounds: Bounds | None
    deciding: list[int]
    """The parts that must define success for the whole to have it."""

    @property
    def returns_bool(self) -> bool:
        return bool(self.deciding) and all(self.parts[index].returns_bool for index in self.deciding)

    def combine(self, scores: Sequence[Score]) -> Score:
        """One episode's score from its parts' scores."""
        for status in ("invalid", "failed"):
            for part, score in zip(self.parts, scores, strict=True):
                if score.status == status:
                    return replace(score, feedback=f"{part.name}: {score.feedback}")
        named: dict[str, float] = {}
        for part, score in zip(self.parts, scores, strict=True):
            name = part.name if part.name not in named else f"{part.name}#{len(named) + 1}"
            named |= {name: score.value or 0.0} | {f"{name}.{key}": value for key, value in score.parts.items()}
        verdicts = [score.success for score in scores if score.success is not None]
        value, credit = self.total(scores)
        if not math.isfinite(value):
            return Score(status="failed", feedback="the parts add up to infinity")
        return Score(
            value,
            success=all(verdicts) if verdicts and all(scores[n].success is not None for n in self.deciding) else None,
            parts=named,
            credit=credit,
            parsed=next((score.parsed for score in scores if score.parsed is not None), None),
            feedback="\n".join(score.feedback for score in scores if score.feedback) or None,
        )

    def total(self, scores: Sequence[Score]) -> tuple[float, Any]:
        """The value and credit of an episode whose parts are all `ok`."""
        raise NotImplementedError


class Sum(Composite):
    """A weighted sum. It has success only if its heaviest parts define it."""

    name = "sum"

    def __init__(self, *parts: Any, weights: Sequence[float] | None = None) -> None:
        self.parts = [as_reward(part) for part in parts]
        self.weights = list(weights) if weights is not None else [1.0] * len(parts)
        if not parts or len(self.weights) != len(parts):
            raise UsageError("a sum needs at least one reward, and one weight for each")
        # Else a format check beside a graded reward would pass for success.
        self.deciding = [index for index, weight in enumerate(self.weights) if 0 < weight == max(self.weights)]
        ends = [
            sorted(weight * end for end in part.bounds)
            for weight, part in zip(self.weights, self.parts, strict=True)
            if part.bounds
        ]
        self.bounds = (sum(end[0] for end in ends), sum(end[1] for end in ends)) if len(ends) == len(parts) else None

    def combine(self, scores: Sequence[Score]) -> Score:
        # A penalty that fires is no success.
        pairs = zip(self.weights, scores, strict=True)
        return super().combine([score if weight > 0 else replace(score, success=None) for weight, score in pairs])

    def total(self, scores: Sequence[Score]) -> tuple[float, Any]:
        pairs = list(zip(self.weights, scores, strict=True))
        spans: list[Span] = []
        turns: dict[int, float] = {}
        for weight, score in pairs:
            for turn, credit in enumerate(score.credit or ()):
                if isinstance(credit, Span):
                    spans.append(replace(credit, value=weight * credit.value))
                else:
                    turns[turn] = turns.get(turn, 0.0) + weight * credit  # type: ignore[operator]
        return sum(weight * (score.value or 0.0) for weight, score in pairs), spans or [*turns.values()] or None


class Gate(Composite):
    """`reward` where `gate` is true or positive. Elsewhere the reply is `invalid`, so failing the gate never pays."""

    name = "gate"

    def __init__(self, gate: Any, reward: Any) -> None:
        self.parts = [as_reward(gate), as_reward(reward)]
        self.bounds = self.parts[1].bounds
        self.deciding = [1]

    def refusal(self, gate: Score) -> Score | None:
        """The score of an episode that does not get through."""
        if gate.status != "ok":
            return gate
        if gate.success if gate.success is not None else (gate.value or 0) > 0:
            return None
        return Score(status="invalid", feedback=gate.feedback or f"it does not pass {self.parts[0].name}")

    def combine(self, scores: Sequence[Score]) -> Score:
        return super().combine([replace(scores[0], success=None), scores[1]])

    def total(self, scores: Sequence[Score]) -> tuple[float, Any]:
        return scores[1].value or 0.0, scores[1].credit


def functions_of(reward: Function | Composite) -> list[Function]:
    return [reward] if isinstance(reward, Function) else [f for part in reward.parts for f in functions_of(part)]


def as_reward(spec: Any) -> Function | Composite:
    """A reward from a function, a name, `FILE.py:FUNCTION`, a mapping with options, or a list of them."""
    if isinstance(spec, Function | Composite):
        return spec
    if isinstance(spec, str):
        spec = {"name": spec}
    if isinstance(spec, list | tuple):
        if len(spec) == 1:
            return as_reward(spec[0])
        weights = [_weight(part) for part in spec]
        return Sum(*(_without(part, "weight") for part in spec), weights=weights)
    if isinstance(spec, Mapping):
        if "gate" in spec:
            return Gate(spec["gate"], _without(spec, "gate"))
        if "weight" in spec:
            return Sum(_without(spec, "weight"), weights=[_weight(spec)])
        return _named(spec.get("name"), _without(spec, "name"))
    if isinstance(spec, type) and issubclass(spec, Reward):
        spec = spec.from_options({})
    if not callable(spec):
        raise UsageError(f"{excerpt(spec)} is not a reward; give a name, FILE.py:FUNCTION or a function")
    return Function(spec)


def _named(name: Any, options: dict[str, Any]) -> Function | Composite:
    if name is None:
        raise UsageError("the reward has options but no name; pass --reward as well")
    found, label = name, None
    if isinstance(name, str):
        found, label = resolve("rewards", name), name.rpartition(":")[2]
    if isinstance(found, type) and issubclass(found, Reward):
        found = found.from_options(options, f"reward {name}")
    elif options:
        raise UsageError(f"the reward {name} takes no options; remove {', '.join(options)}")
    return Function(found, label) if callable(found) else as_reward(found)


def _weight(spec: Any) -> float:
    weight = spec.get("weight", 1) if isinstance(spec, Mapping) else 1
    try:
        return float(parse_number(str(weight)))
    except ValueError as error:
        raise UsageError(f"a reward's weight must be a number: {error}") from None


def _without(spec: Any, key: str) -> Any:
    return {name: value for name, value in spec.items() if name != key} if isinstance(spec, Mapping) else spec
