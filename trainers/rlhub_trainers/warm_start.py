"""Supervised steps on the environments' reference replies."""

import random
from collections.abc import Sequence

from rlhub import RunError, Task, UsageError
from rlhub.errors import PromptTooLong
from rlhub.hashing import seed_of

from .losses import SUPERVISED_TERM, Loss, normalise
from .mix import Mix
from .rows import SUPERVISED, Row
from .run import Run
from .update import take_step


class WarmStart:
    def __init__(self, run: Run, mix: Mix) -> None:
        self.run = run
        self.options = run.recipe.warm_start
        self.tasks = {
            name: own
            for name, tasks in mix.train.items()
            if self.options.steps and (own := [task for task in tasks if run.environments[name].reference(task)])
        }
        self.weights = [mix.weights[name] for name in self.tasks]
        if self.options.steps and not self.tasks:
            raise UsageError("no train task has a reference reply to warm up on; add some, or set warm_start.steps=0")

    async def rows(self, step: int) -> tuple[list[Row], int]:
        """The step's rows, and how many examples were too long."""
        rng = random.Random(seed_of(self.run.recipe.seed, "warm start", step))
        names = rng.choices(list(self.tasks), self.weights, k=self.options.batch_size)
        rows, too_long = [], 0
        for number, name in enumerate(names):
            try:
                rows += await reference_rows(self.run, rng.choice(self.tasks[name]), number)
            except PromptTooLong:
                too_long += 1
        return rows, too_long

    def update(self, rows: Sequence[Row]) -> dict[str, float]:
        if not rows:
            raise RunError("every warm-start example was too long; raise sampling.max_prompt_tokens")
        normalise(rows, self.run.recipe.loss_average)
        loss = self.run.backend.forward_backward(rows, Loss([SUPERVISED_TERM]))["loss/supervised"]
        rate = self.run.recipe.optimizer.lr if self.options.lr is None else self.options.lr
        return {"loss/supervised": loss, **take_step(self.run, rate)}


async def reference_rows(run: Run, task: Task, group: int) -> list[Row]:
    """One supervised row for each turn of the task's reference."""
    [episode] = await run.arena.enact(task, [run.environments[task.env].reference(task) or ""])
    return [Row(*run.backend.chat.example(turn.context, turn.reply), SUPERVISED, group) for turn in episode.turns]
