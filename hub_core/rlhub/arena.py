"""Plays episodes of one or many turns, and scores them as groups."""

import inspect
import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, Self

from .concurrency import together
from .environment import Baseline, Environment, Next
from .errors import PromptTooLong, Refused, describe, excerpt
from .hashing import seed_of
from .scoring.coroutines import Coroutines
from .scoring.scorer import Scorer
from .scoring.workers import Workers
from .types import Episode, Group, Message, Policy, Score, Task, Turn

Script = str | Sequence[str]
"""A fixed reply, or one for each turn."""


class _OutOfReplies(Exception):
    pass


class _Scripted:
    def __init__(self, choices: Callable[[], Sequence[str]]) -> None:
        self.choices = choices

    async def respond(self, context: list[Message], seed: int) -> Turn:
        if not (replies := self.choices()):
            raise _OutOfReplies
        return Turn(context, replies[0] if len(replies) == 1 else random.Random(seed).choice(replies))


class _Play:
    def __init__(self, episode: Episode, policy: Policy) -> None:
        self.episode = episode
        self.policy = policy
        self.context: list[Message] | None = episode.task.messages
        self.too_long = False

    async def reply(self) -> None:
        assert self.context is not None
        turns = self.episode.turns
        try:
            turns.append(await self.policy.respond(self.context, self.episode.seed + len(turns)))
        except PromptTooLong:
            self.context, self.too_long = None, not turns
            if turns:  # leaving it out would let a policy escape a bad episode by writing at length
                self.episode.verdict = Score(status="invalid", feedback="the episode outgrew the model's context")
        except Refused as error:
            turns.append(Turn(self.context, ""))
            self.context, self.episode.verdict = None, Score(status="failed", feedback=describe(error))
        except _OutOfReplies:
            self.context = None


class Arena:
    """A run's environments and the workers that they share. Use it in a `with` block."""

    def __init__(self, environments: Iterable[Environment], workers: int | None = None) -> None:
        self.workers = Workers(workers)
        coroutines = Coroutines()
        self.scorers = {env.name: Scorer(env, self.workers, coroutines) for env in environments}
        self.environments = {name: scorer.env for name, scorer in self.scorers.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.workers.close()

    async def sample(self, tasks: Sequence[Task], policy: Policy, samples: int, seed: int) -> list[Group]:
        """One group for each task. All move in step, so a local model sees the same batches on every run."""
        drawn: dict[str, Iterator[int]] = defaultdict(count)  # a task that comes twice gets fresh seeds
        groups = [
            [_Play(Episode(task, seed=seed_of(seed, task.id, n)), policy) for n in islice(drawn[task.id], samples)]
            for task in tasks
        ]
        await self._play([play for plays in groups for play in plays])
        return await together(self._score(task, plays) for task, plays in zip(tasks, groups, strict=True))

    async def replay(self, task: Task, scripts: Sequence[Script]) -> Group:
        """One group of fixed replies."""
        return await self.scorers[task.env].score(task, await self.enact(task, scripts))

    async def enact(self, task: Task, scripts: Sequence[Script]) -> list[Episode]:
        """The episodes of fixed replies, unscored. One ends when its replies run out."""
        turns = [[script] if isinstance(script, str) else script for script in scripts]
        if self.environments[task.env].single_turn:
            return [Episode(task, [Turn(task.messages, replies[0])]) for replies in turns]
        plays = [_scripted(task, partial(_next_reply, replies), seed_of(task.id)) for replies in turns]
        await self._play(plays)
        return [play.episode for play in plays]

    async def baseline(self, task: Task, baseline: Baseline, samples: int) -> Group:
        """With one turn, every reply that the baseline could give, which makes its mean exact."""
        if self.environments[task.env].single_turn:
            return await self.replay(task, baseline(Episode(task)))
        plays = [_scripted(task, baseline, seed_of(task.id, n)) for n in range(samples)]
        await self._play(plays)
        return await self._score(task, plays)

    async def _play(self, plays: list[_Play]) -> None:
        while plays:
            await together(play.reply() for play in plays)
            for play in plays:
                if self.environments[play.episode.task.env].single_turn:
                    play.context = None
            await together(self._step(play) for play in plays if play.context is not None)
            plays = [play for play in plays if play.context is not None]

    async def _step(self, play: _Play) -> None:
        episode = play.episode
        scorer = self.scorers[episode.task.env]
        step = partial(_step_async if inspect.iscoroutinefunction(scorer.env.step) else _step, scorer.env)
        [(returned, result)] = await scorer.call(step, f"the step of {scorer.env.name}", [(episode,)])
        if returned:
            play.context, episode.state = result
        else:
            play.context, episode.verdict = None, result
        if len(episode.turns) >= scorer.env.max_turns:
            play.context = None

    async def _score(self, task: Task, plays: list[_Play]) -> Group:
        group = await self.scorers[task.env].score(task, [play.episode for play in plays if not play.too_long])
        group.too_long = len(plays) - len(group.episodes)
        return group


def _scripted(task: Task, choices: Baseline, seed: int) -> _Play:
    episode = Episode(task, seed=seed)
    return _Play(episode, _Scripted(partial(choices, episode)))


def _next_reply(replies: Sequence[str], episode: Episode) -> Sequence[str]:
    return replies[len(episode.turns) :][:1]


def _step(env: Any, episode: Episode) -> tuple[list[Message] | None, dict[str, Any]]:
    return _stepped(env.step(episode), episode)


async def _step_async(env: Any, episode: Episode) -> tuple[list[Message] | None, dict[str, Any]]:
    return _stepped(await env.step(episode), episode)


def _stepped(result: Next, episode: Episode) -> tuple[list[Message] | None, dict[str, Any]]:
    json.dumps(episode.state, allow_nan=False)  # refuse now what could not be stored later
    if isinstance(result, str):
        said = [{"role": "assistant", "content": episode.reply}, {"role": "user", "content": result}]
        return [*episode.turns[-1].context, *said], episode.state
    if result is None or (isinstance(result, list) and result and all(isinstance(item, dict) for item in result)):
        return result, episode.state
    raise TypeError(f"a step returns text, a list of messages or None, not {excerpt(result)}")
