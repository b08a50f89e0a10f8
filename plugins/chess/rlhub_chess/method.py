"""Verbalized Action Masking with iterative pruning. It knows nothing of chess."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from pydantic import Field

from rlhub import Group, Invalid, Task, UsageError
from rlhub_envs import ListsActions
from rlhub_trainers import Method, Run, stage


class Vam(Method):
    """Verbalized Action Masking: prune wrong actions and sample again (arXiv 2602.16833).

    While no reply of a group succeeds, the actions that it tried leave the prompt's list and the task is sampled
    again. Every round is trained on. It works in any environment that lists its actions.
    """

    rounds: int = Field(4, ge=1)
    """The most rounds for one task."""
    final_rounds: int | None = Field(None, ge=1)
    """If set, `rounds` moves linearly to this by the last step."""
    pool: bool = False
    """Give all rounds of a task one baseline, in place of one each."""

    @stage
    def check(self, run: Run) -> None:
        if not any(isinstance(env, ListsActions) for env in run.environments.values()):
            raise UsageError("vam needs an environment that lists its actions, such as chess; drop --method vam")

    @stage
    async def rollout(
        self, run: Run, tasks: list[Task], proceed: Callable[[list[Task]], Awaitable[list[Group]]]
    ) -> list[Group]:
        histories = [[group] for group in await proceed(tasks)]
        going = histories
        for _ in range(self.rounds_at(run.step, run.recipe.steps) - 1):
            pruned = [(history, task) for history in going if (task := _pruned(run, history[-1]))]
            if not pruned:
                break
            going = [history for history, _ in pruned]
            for history, group in zip(going, await proceed([task for _, task in pruned]), strict=True):
                history.append(replace(group, aided=True))
        for history in histories:
            for group in history:
                group.weight /= len(history)
                if self.pool:
                    group.pooled_with = history[0]
        if histories:
            solved = [any(score.success for score in history[-1].scores) for history in histories]
            run.metrics["vam/rounds"] = sum(map(len, histories)) / len(histories)
            run.metrics["vam/solved"] = sum(solved) / len(histories)
        return [group for history in histories for group in history]

    def rounds_at(self, step: int, steps: int) -> int:
        done = (step - 1) / max(steps - 1, 1)
        return round(self.rounds + ((self.final_rounds or self.rounds) - self.rounds) * done)


def _pruned(run: Run, group: Group) -> Task | None:
    """The task for the next round, or None if there should be none."""
    env = run.environments[group.task.env]
    if not isinstance(env, ListsActions) or not group.episodes or any(score.success for score in group.scores):
        return None
    tried = set()
    # An invalid reply removes nothing; nor does a failed score, whose action might be the right one.
    for episode, score in zip(group.episodes, group.scores, strict=True):
        if score.status == "ok":
            if score.success is None:
                raise UsageError("vam prunes until a reply succeeds; use a reward that says what success is")
            try:
                tried.add(env.parse(episode.turns[-1], group.task))
            except Invalid:
                continue
    left = [action for action in env.actions(group.task) if action not in tried]
    return env.restrict(group.task, left) if left else None
