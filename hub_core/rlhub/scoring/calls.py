"""A plain function as a reward: what it asks for, and what its result means."""

import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Number
from typing import Any, get_args

from ..conversion import converter
from ..errors import Invalid, UsageError, describe, excerpt, suggest
from ..tables import column_key
from ..types import Episode, Score, Span, Task

_GIVEN = ("reply", "parsed", "task", "episode", "replies", "episodes")

Arguments = tuple[dict[str, Any], int]
"""A call's values by parameter name, and the number of episodes that it scores."""


class Function:
    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        self.name: str = name or getattr(_inner(function), "__name__", None) or type(function).__name__.lower()
        declared = [getattr(owner, "bounds", None) for owner in (function, _inner(function), type(function).__call__)]
        self.bounds: tuple[float, float] | None = next(filter(None, declared), None)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        signature = inspect.signature(function)
        parameters = signature.parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.takes_all_columns = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.given = [p.name for p in named if p.name in _GIVEN]
        self.columns = {p.name: p.default is p.empty for p in named if p.name not in _GIVEN}
        self.per_group = "replies" in self.given or "episodes" in self.given
        self.needs_parsed = "parsed" in self.given
        self.returns_bool = signature.return_annotation in (bool, "bool", list[bool], "list[bool]")
        self.annotations = {p.name: self._annotation(p) for p in named if p.name in ("parsed", *self.columns)}
        if self.per_group and ("reply" in self.given or "episode" in self.given):
            raise UsageError(f"the reward {self.name} asks for one reply and for the group's; keep one of the two")
        if not self.given:
            raise UsageError(
                f"the reward {self.name} never sees the reply; name a parameter reply, parsed, episode or replies"
            )

    def columns_of(self, task: Task) -> dict[str, Any]:
        """The data columns that the function asks for."""
        values = {name: task.data[name] for name in self.columns if name in task.data}
        if len(values) < len(self.columns):
            loose = {column_key(name): value for name, value in task.data.items()}
            values = {name: loose[column_key(name)] for name in self.columns if column_key(name) in loose} | values
            for name, required in self.columns.items():
                if required and name not in values:
                    raise UsageError(
                        f"the reward {self.name} asks for {name!r}, which is no column of task {excerpt(task.id)}; "
                        + suggest(name, [*task.data, *_GIVEN])
                    )
        if self.takes_all_columns:
            return {name: value for name, value in task.data.items() if name not in _GIVEN} | values
        return values

    def calls(self, task: Task, episodes: Sequence[Episode], parsed: Sequence[Any]) -> list[Arguments]:
        columns = self.columns_of(task)

        def asked(**offered: Any) -> dict[str, Any]:
            return columns | {name: offered[name] for name in self.given}

        if self.per_group:
            replies = [episode.reply for episode in episodes]
            return [(asked(task=task, episodes=list(episodes), replies=replies, parsed=list(parsed)), len(episodes))]
        return [
            (asked(task=task, episode=episode, reply=episode.reply, parsed=answer), 1)
            for episode, answer in zip(episodes, parsed, strict=True)
        ]

    def __call__(self, values: dict[str, Any], count: int) -> list[Score]:
        values, refused = self._converted(values)
        result = self.function(**values) if len(refused) < count else None
        if inspect.iscoroutine(result):  # an async function behind a plain decorator
            import asyncio

            result = asyncio.run(result)
        return self._scores(result, refused, count)

    async def call_async(self, values: dict[str, Any], count: int) -> list[Score]:
        values, refused = self._converted(values)
        return self._scores(await self.function(**values) if len(refused) < count else None, refused, count)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_converters"}

    @cached_property
    def _converters(self) -> dict[str, Callable[[Any], Any]]:
        return {name: converter(kind, "." if name == "parsed" else None) for name, kind in self.annotations.items()}

    def _annotation(self, parameter: inspect.Parameter) -> Any:
        kind = parameter.annotation
        if isinstance(kind, str):
            try:
                kind = eval(kind, vars(inspect.getmodule(_inner(self.function)) or inspect.builtins))  # type: ignore[attr-defined]
            except Exception as error:
                raise UsageError(
                    f"the reward {self.name} annotates {parameter.name} as {kind} ({describe(error)}); import the type"
                ) from None
        if self.per_group and parameter.name == "parsed":
            return next(iter(get_args(kind)), Any)
        return kind

    def _converted(self, values: dict[str, Any]) -> tuple[dict[str, Any], dict[int, Score]]:
        """The values to call with, and the scores of the episodes whose answer does not convert."""
        values = dict(values)
        refused = {}
        if self.needs_parsed:
            answers = []
            for index, answer in enumerate(values["parsed"] if self.per_group else [values["parsed"]]):
                try:
                    answers.append(self._converters["parsed"](answer))
                except ValueError as error:
                    refused[index] = Score(status="invalid", feedback=str(error))
            if not answers:
                return values, refused
            values["parsed"] = answers if self.per_group else answers[0]
            for name in {"replies", "episodes"} & set(values):
                values[name] = [item for index, item in enumerate(values[name]) if index not in refused]
        for name in self.columns.keys() & values.keys():
            try:
                values[name] = self._converters[name](values[name])
            except ValueError as error:
                raise ValueError(f"column {name}: {error}") from None
        return values, refused

    def _scores(self, result: Any, refused: dict[int, Score], count: int) -> list[Score]:
        wanted = count - len(refused)
        results = [result]
        if self.per_group and wanted:
            if not isinstance(result, Iterable) or isinstance(result, str | Mapping):
                raise TypeError(f"a group reward returns one value for each reply, not {excerpt(result)}")
            if len(results := list(result)) != wanted:
                raise ValueError(f"it returned {len(results)} values for {wanted} replies")
        remaining = iter(results)
        return [refused.get(index) or self._score(next(remaining)) for index in range(count)]

    def _score(self, result: Any) -> Score:
        try:
            score = _checked(result if isinstance(result, Score) else Score(result))
        except (TypeError, ValueError, OverflowError) as error:
            return Score(status="failed", feedback=f"{self.name} returned no score: {error}")
        if self.bounds and score.value is not None and not self.bounds[0] <= score.value <= self.bounds[1]:
            return Score(status="failed", feedback=f"{self.name} returned {score.value}, outside {self.bounds}")
        return score


def score_of_error(error: BaseException) -> Score:
    if isinstance(error, Invalid):
        return Score(status="invalid", feedback=str(error) or None)
    return Score(status="failed", feedback=describe(error))


def _inner(function: Any) -> Any:
    return inspect.unwrap(function.func if isinstance(function, partial) else function)


def _checked(score: Score) -> Score:
    """A copy that holds only finite numbers and JSON data."""
    feedback = None if score.feedback is None else str(score.feedback)
    if score.status == "failed":
        return Score(status="failed", feedback=feedback)
    parts = {str(name): _finite(value) for name, value in score.parts.items()}
    parsed = None if score.parsed is None else json.loads(json.dumps(score.parsed, default=str, allow_nan=False))
    if score.status == "invalid":
        return Score(status="invalid", parts=parts, parsed=parsed, feedback=feedback)
    if score.status != "ok":
        raise ValueError(f"{excerpt(score.status)} is not a status")
    value = _native(score.value)
    success = bool(score.success) if score.success is not None else value if isinstance(value, bool) else None
    credit: Any = score.credit and [
        replace(item, value=_finite(item.value)) if isinstance(item, Span) else _finite(item) for item in score.credit
    ]
    return Score(_finite(value), "ok", success, parts, credit, parsed, feedback)


def _native(value: Any) -> Any:
    """Python's own value for a NumPy or torch scalar."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _finite(value: Any) -> float:
    value = _native(value)
    if not isinstance(value, Number) or not math.isfinite(number := float(value)):  # type: ignore[arg-type]
        raise ValueError(f"{excerpt(value)} is not a finite number")
    return number
