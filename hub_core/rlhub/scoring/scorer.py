"""Scores one environment's episodes as groups."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..environment import Environment
from ..errors import UsageError
from ..rewards import Composite, Gate, as_reward, functions_of
from ..types import Episode, Group, Score, Task
from .calls import Function, score_of_error
from .coroutines import Coroutines
from .process import Outcome
from .workers import Target, Workers


def invalid_value(lowest: float) -> float:
    """What an invalid reply scores where no valid one scores under `lowest`."""
    lowest = min(lowest, 0.0)
    return min(lowest - 1, lowest * 1.001)  # subtracting one does nothing to a huge number


class Scorer:
    def __init__(self, env: Environment, workers: Workers, coroutines: Coroutines) -> None:
        self.env = env
        self.reward = as_reward(env.default_reward() if env.reward is None else env.reward)
        self.functions = functions_of(self.reward)
        self._workers = workers
        self._coroutines = coroutines
        self._targets: dict[str, Target] = {}
        self._needs_parsed = any(function.needs_parsed for function in self.functions)

    def check(self, task: Task) -> None:
        """Refuses a task that lacks a column which the reward asks for."""
        for function in self.functions:
            function.columns_of(task)

    async def call(self, function: Callable[..., Any], name: str, calls: Sequence[tuple[Any, ...]]) -> list[Outcome]:
        """Runs an environment's or a reward's code under the deadline. `name` stands for `function` from then on."""
        if inspect.iscoroutinefunction(function):
            return await asyncio.gather(*(self._coroutines.run(function, call, self.env.timeout) for call in calls))
        if name not in self._targets:
            self._targets[name] = Target(function, name, self.env.timeout)
        return await self._workers.run(self._targets[name], calls)

    async def score(self, task: Task, episodes: Sequence[Episode]) -> Group:
        scores: dict[int, Score] = {}
        answers: dict[int, Any] = {}
        for index, episode in enumerate(episodes):
            try:
                if episode.verdict:
                    scores[index] = episode.verdict
                else:
                    answers[index] = self.env.parse(episode.turns[-1], task) if self._needs_parsed else None
            except UsageError:
                raise
            except Exception as error:
                scores[index] = score_of_error(error)
        results = await self._evaluate(self.reward, task, [episodes[index] for index in answers], [*answers.values()])
        for (index, answer), score in zip(answers.items(), results, strict=True):
            scores[index] = score
            if score.parsed is None:
                score.parsed = answer
        return Group(task, list(episodes), self._rank_invalid([scores[index] for index in range(len(episodes))]))

    async def _evaluate(
        self, reward: Function | Composite, task: Task, episodes: list[Episode], answers: list[Any]
    ) -> list[Score]:
        if not episodes:
            return []
        if isinstance(reward, Gate):
            gates = await self._evaluate(reward.parts[0], task, episodes, answers)
            refusals = [reward.refusal(gate) for gate in gates]
            through = [index for index, refusal in enumerate(refusals) if refusal is None]
            rest = await self._evaluate(reward.parts[1], task, _at(episodes, through), _at(answers, through))
            combined = map(reward.combine, zip(_at(gates, through), rest, strict=True))
            return [refusal or next(combined) for refusal in refusals]
        if isinstance(reward, Composite):
            parts = await asyncio.gather(*(self._evaluate(part, task, episodes, answers) for part in reward.parts))
            return [reward.combine(scores) for scores in zip(*parts, strict=True)]
        calls = reward.calls(task, episodes, answers)
        name = f"the reward {reward.name} (part {self.functions.index(reward) + 1})"
        outcomes = await self.call(reward.call_async if reward.is_async else reward, name, calls)
        return [
            score
            for (_, count), (returned, result) in zip(calls, outcomes, strict=True)
            for score in (result if returned else [replace(result) for _ in range(count)])
        ]

    def _rank_invalid(self, scores: list[Score]) -> list[Score]:
        if all(score.status != "invalid" for score in scores):
            return scores
        valid = [score for score in scores if score.status == "ok"]
        value = invalid_value(min([0.0, *(self.reward.bounds or ()), *(score.value or 0.0 for score in valid)]))
        has_success = any(score.success is not None for score in valid) or self.reward.returns_bool
        return [
            replace(score, value=value, success=False if has_success else None) if score.status == "invalid" else score
            for score in scores
        ]


def _at(items: list[Any], indices: Iterable[int]) -> list[Any]:
    return [items[index] for index in indices]
