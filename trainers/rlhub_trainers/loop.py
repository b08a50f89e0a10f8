"""The one training loop."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import deepcopy
from typing import Any

from rlhub import Group, RunError
from rlhub.failures import TooManyFailures
from rlhub.progress import Counter, say
from rlhub.runs import RunFolder

from .backends.requests import WeightsLost, WorkerLost
from .checkpoints import Checkpoints, checkpoint_name, write_folder
from .held_out import HeldOut
from .interruption import Interruption, Stopped
from .losses import Loss
from .mix import Mix
from .reports import advice_on_no_signal, step_line, step_metrics
from .rows import Advantage, is_flat, policy_rows
from .run import Run
from .stages import Stages
from .update import update
from .warm_start import WarmStart

CHECKPOINT_SECONDS = 600


class Loop:
    def __init__(self, run: Run, stages: Stages, mix: Mix, warm_start: WarmStart, folder: RunFolder) -> None:
        self.run, self.stages, self.mix, self.warm_start, self.folder = run, stages, mix, warm_start, folder
        self.recipe = run.recipe
        self.loss = Loss(stages.loss_terms())
        self.select_tasks = stages.chained("select_tasks", run, mix.draw)
        self.rollout = stages.chained("rollout", run, run.sample)
        self.held_out = HeldOut(run, mix, folder)
        self.checkpoints = Checkpoints(folder.path)
        self.interruption = Interruption(run.compute)
        self.step = self.warm_step = 0
        self.evaluated: str | None = None
        self.best: str | None = None
        self.saved_at = time.monotonic()

    async def train(self) -> None:
        """Goes on from the last checkpoint, if there is one, through the last step."""
        await self._restore()
        with self.interruption:
            if self.evaluated is None:
                await self._evaluate()
            while self.warm_step < self.recipe.warm_start.steps:
                await self._warm_step()
                await self._save_if_due(self.warm_step)
            if self.step == 0:
                await self._evaluate()
                await self.run.compute(self.run.backend.begin_rl, self.stages.needs_reference())
            progress = Counter("step", self.recipe.steps, self.step)
            while True:
                if self.step == self.recipe.steps or self.step % (self.recipe.eval.every or self.recipe.steps) == 0:
                    await self._evaluate()
                if self.step == self.recipe.steps:
                    return await self._save(self._state())
                async with self._or_checkpoint():
                    metrics = await self._step()
                self.step = progress.done = self.step + 1
                self.folder.log_metrics({"phase": "train", "step": self.step, **metrics})
                say(f"step {self.step}/{self.recipe.steps}  {step_line(metrics)}  ({progress.remaining()} left)")
                await self._save_if_due(self.step)

    async def _step(self) -> dict[str, Any]:
        run, started = self.run, time.monotonic()
        run.begin_step(self.step + 1)
        groups, advantages = await self.interruption.unless_stopped(self._collect())
        sampled = time.monotonic()

        def learn() -> dict[str, float]:
            rows = policy_rows(groups, advantages)
            self.stages.hook.rows(run=run, groups=groups, rows=rows)
            metrics = update(run, self.stages, self.loss, rows)
            self.stages.hook.observe(run=run, groups=groups)
            return metrics

        learnt = await run.compute(learn)
        if run.step == 1 and (advice := advice_on_no_signal(groups, advantages)):
            say(advice)
        metrics = step_metrics(groups, advantages, run.environments) | learnt | run.metrics
        timing = {"rollout_seconds": sampled - started, "seconds": time.monotonic() - started}
        return metrics | {"samples": run.samples, **timing}

    async def _collect(self) -> tuple[list[Group], list[list[Advantage]]]:
        """Selects, samples and scores, and draws again for the tasks whose groups are all flat."""
        groups: list[Group] = []
        missing = self.recipe.tasks_per_step
        for _ in range(1 + self.recipe.refill):
            fresh = await self.rollout(await self.select_tasks(missing))
            self.folder.log_groups(((g, n) for n, g in enumerate(fresh, len(groups))), "train", self.run.step)
            self.run.watch.check_recent()
            await self.mix.advance(fresh)
            groups += fresh
            rewards = [[score.value for score in group.scores] for group in groups]
            advantages = self.stages.hook.advantages(run=self.run, groups=groups, rewards=rewards)
            recent = zip(fresh[::-1], advantages[::-1], strict=False)
            missing -= len({(group.task.env, group.task.id) for group, own in recent if not is_flat(own)})
            if missing <= 0:
                break
        if self.step == 0 and groups and not any(group.episodes for group in groups):
            raise RunError("every prompt of the first step was too long; raise sampling.max_prompt_tokens")
        return groups, advantages

    async def _warm_step(self) -> None:
        async with self._or_checkpoint():
            rows, too_long = await self.interruption.unless_stopped(self.warm_start.rows(self.warm_step))
            metrics = await self.run.compute(self.warm_start.update, rows)
        self.warm_step += 1
        self.folder.log_metrics({"phase": "warm_start", "step": self.warm_step, **metrics, "too_long": too_long})
        say(f"warm start {self.warm_step}/{self.recipe.warm_start.steps}  loss {metrics['loss/supervised']:.3f}")

    async def _evaluate(self) -> None:
        """Once for each set of weights."""
        if self.evaluated != self._name:
            async with self._or_checkpoint():
                trained = bool(self.step or self.warm_step)
                best = await self.interruption.unless_stopped(self.held_out.evaluate(self.step, trained))
            self.evaluated = self._name
            if best:
                self.best = self._name
                await self._save(self._state())

    async def finish(self) -> dict[str, Any]:
        if not (self.folder.path / "model").exists():
            await self.run.compute(write_folder, self.folder.path / "model", self.run.backend.export)
        return self._summarise("finished", results=self.held_out.results())

    @asynccontextmanager
    async def _or_checkpoint(self) -> AsyncIterator[None]:
        """If the work inside stops short with the weights untouched, the run is saved as it was before it."""
        state = self._state()
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            resumable = isinstance(error, Stopped | TooManyFailures)
            if not isinstance(error, WeightsLost):
                if resumable or self.step or self.warm_step:
                    await self._save(state)
                elif not self.checkpoints.last():
                    self.folder.rewind({})  # nothing was learnt, so the folder stays free for a mended command
            self._summarise("stopped", cause=str(error) or type(error).__name__)
            if resumable or (isinstance(error, WorkerLost) and self.checkpoints.last()):
                raise RunError(f"{error}. Repeat the command with --out {self.folder.path} to resume") from error
            raise

    async def _save_if_due(self, step: int) -> None:
        every = self.recipe.checkpoint_every
        if step % every == 0 if every else time.monotonic() - self.saved_at > CHECKPOINT_SECONDS:
            await self._save(self._state())

    async def _save(self, state: dict[str, Any]) -> None:
        """Does nothing if the weights have moved on from `state`."""

        def save() -> None:
            # Asked on the model's thread, since a cancelled update runs on to its end.
            if state["updates"] == self.run.updates:
                self.checkpoints.save(self._name, self.run.backend, state)

        self.folder.sync()
        await self.run.compute(save)
        self.saved_at = time.monotonic()

    def _state(self) -> dict[str, Any]:
        counters: dict[str, Any] = {"step": self.step, "warm_step": self.warm_step, "samples": self.run.samples}
        counters |= {"updates": self.run.updates, "today": self.run.backend.chat.today, "setup": self._setup}
        parts = {
            "failures": self.run.watch.examples,
            "methods": self.run.states,
            "mix": self.mix.state,
            "held_out": self.held_out.state,
        }
        marks = {"evaluated": self.evaluated, "best_checkpoint": self.best, "logs": self.folder.sizes()}
        return counters | marks | deepcopy(parts)

    async def _restore(self) -> None:
        state = await self.run.compute(self.checkpoints.restore, self.run.backend)
        self.folder.rewind(state["logs"] if state else {})
        if state:
            self.step, self.warm_step, self.run.samples = state["step"], state["warm_step"], state["samples"]
            self.run.states, self.mix.state, self.held_out.state = state["methods"], state["mix"], state["held_out"]
            self.evaluated, self.best = state["evaluated"], state["best_checkpoint"]
            self.run.updates, self.run.watch.examples = state["updates"], state["failures"]
            self.run.backend.chat.today = state["today"]
            say(f"resuming {self.folder.path} from {self._name}")
            if state["setup"] != self._setup:
                say(
                    f"it ran on {state['setup']}, and goes on with {self._setup}. The weights, the optimizer and any "
                    "reference are restored, but not the order of sums, so it will drift from an unbroken run"
                )

    def _summarise(self, status: str, **more: Any) -> dict[str, Any]:
        run = {"status": status, "kind": "train", "model": self.recipe.model, "steps": self.step}
        names = {"last": self.checkpoints.last(), "best": self.best}
        kept = {role: name and f"checkpoints/{name}" for role, name in names.items()}
        tail = {"samples": self.run.samples, "checkpoints": kept, "failures": self.run.watch.examples}
        return self.folder.write_summary(run | more | tail)

    @property
    def _setup(self) -> str:
        return f"{self.recipe.backend} ({self.run.backend.hardware})"

    @property
    def _name(self) -> str:
        return checkpoint_name(self.step, self.warm_step)
