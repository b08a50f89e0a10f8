"""Watches for a failing grader, and tells whether the replies or the grader itself set it off."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from .arena import Arena
from .errors import RunError, excerpt
from .progress import say
from .types import Episode, Group, Score

_EXAMPLES = 5
_RECENT_SCORES = 256
_FEWEST_TO_STOP = 4


class TooManyFailures(RunError):
    pass


class FailureWatch:
    def __init__(self, arena: Arena, max_share: float) -> None:
        self.arena = arena
        self.max_share = max_share
        self.examples: list[dict[str, Any]] = []
        self.scored = self.failed = 0
        self._recent: dict[str, deque[tuple[int, int]]] = {name: deque() for name in arena.environments}
        self._last_cause: str | None = None

    async def note(self, groups: Iterable[Group]) -> None:
        for group in groups:
            failures = [pair for pair in zip(group.episodes, group.scores, strict=True) if pair[1].status == "failed"]
            self.scored += len(group.scores)
            self.failed += len(failures)
            self._recent[group.task.env].append((len(failures), len(group.scores)))
            if failures:
                self._last_cause = failures[0][1].feedback
                if len(self.examples) < _EXAMPLES:
                    await self._report(*failures[0])

    def check_recent(self) -> None:
        """For a run that goes on. A long good start, or a sound environment in the mix, cannot hide a dead grader."""
        for recent in self._recent.values():
            failed, scored = sum(pair[0] for pair in recent), sum(pair[1] for pair in recent)
            if failed >= _FEWEST_TO_STOP or failed == scored:
                self._check(failed, scored)
            while recent and scored - recent[0][1] >= _RECENT_SCORES:
                scored -= recent.popleft()[1]

    def check_all(self) -> None:
        self._check(self.failed, self.scored)

    def _check(self, failed: int, scored: int) -> None:
        if failed > self.max_share * scored:
            raise TooManyFailures(
                f"{failed} of {scored} scores failed, more than max_failure_share ({self.max_share:g}); "
                f"the last cause: {self._last_cause}"
            )

    async def _report(self, episode: Episode, score: Score) -> None:
        task = episode.task
        example: dict[str, Any] = {"env": task.env, "task": task.id, "reply": episode.reply, "cause": score.feedback}
        self.examples.append(example)
        reference = self.arena.environments[task.env].reference(task)
        sound = reference is not None and (await self.arena.replay(task, [reference])).scores[0].status == "ok"
        example["scores_reference"] = sound if reference is not None else None
        if sound:
            say(
                f"warning: on task {task.id}, the reward scores the reference but fails on the reply "
                f"{excerpt(episode.reply, 200)} ({score.feedback}). Such replies escape any penalty; "
                "raise rlhub.Invalid for them."
            )
        else:
            say(f"warning: a score failed on task {task.id}: {score.feedback}")
