"""Held-out evaluation during training. It passes through no method and changes no state but its own."""

from dataclasses import asdict
from typing import Any

from rlhub import Task
from rlhub.evaluation import evaluation_sampling, score_baselines, side_by_side
from rlhub.progress import Counter, say
from rlhub.runs import RunFolder
from rlhub.tally import Tally, mean

from .mix import Mix
from .reports import held_out_line
from .run import Run


class HeldOut:
    def __init__(self, run: Run, mix: Mix, folder: RunFolder) -> None:
        self.run = run
        self.folder = folder
        self.tasks = {name: tasks for name, tasks in mix.held_out.items() if tasks}
        self.samples = run.recipe.eval.samples
        self.state: dict[str, Any] = {"baselines": {}, "before": {}, "after": {}, "best": {}}
        """Tallies by environment: of the baselines, and of the first, the latest and the best evaluation."""

    async def evaluate(self, step: int, trained: bool) -> bool:
        """Logs an evaluation, and tells whether it is the best of a trained model so far."""
        tallies = {}
        for name in self.tasks:
            tally, played = await self._sample(name, step)
            tallies[name] = asdict(tally)
            if name not in self.state["baselines"]:
                baselines = await score_baselines(self.run.arena, self.run.environments[name], played, self.samples)
                self.state["baselines"][name] = {label: asdict(tally) for label, tally in baselines.items()}
            result = self._beside(name, model=tallies[name])
            self.folder.log_metrics({"phase": "eval", "step": step, "env": name, **result["model"]})
            say(f"held out, {name}, step {step}: {held_out_line(result)}")
        self.state["after" if trained else "before"] = tallies
        best = trained and bool(tallies) and (not self.state["best"] or self._gain(tallies) >= (0, 0))
        if best:
            self.state["best"] = tallies
        return best

    def results(self) -> dict[str, Any]:
        stages = [stage for stage in ("before", "after") if self.state[stage]]
        return {name: self._beside(name, **{stage: self.state[stage][name] for stage in stages}) for name in self.tasks}

    async def _sample(self, name: str, step: int) -> tuple[Tally, list[Task]]:
        """The tally, and the tasks that were not too long to play."""
        played = []
        run, tasks, tally = self.run, self.tasks[name], Tally()
        policy = run.policy(temperature=evaluation_sampling(run.recipe).temperature)
        size = max(1, run.recipe.sampling.concurrency // self.samples)
        progress = Counter(f"held-out tasks of {name}", len(tasks))
        for start in range(0, len(tasks), size):
            groups = await run.arena.sample(tasks[start : start + size], policy, self.samples, run.recipe.seed)
            self.folder.log_groups(zip(groups, range(start, start + size), strict=False), "eval", step)
            await run.watch.note(groups)
            run.watch.check_recent()
            for group in groups:
                tally.add(group, run.environments[name])
            played += [group.task for group in groups if group.episodes]
            progress.advance(len(groups))
        return tally, played

    def _beside(self, name: str, **models: dict[str, Any]) -> dict[str, Any]:
        baselines = {label: Tally(**tally) for label, tally in self.state["baselines"][name].items()}
        return side_by_side({label: Tally(**tally) for label, tally in models.items()}, baselines, self.samples)

    def _gain(self, tallies: dict[str, Any]) -> tuple[float, ...]:
        """Over the best so far, averaged across environments: in success first, then in reward."""
        pairs = [self._beside(name, new=tally, best=self.state["best"][name]) for name, tally in tallies.items()]
        return tuple(
            mean([(pair["new"][key] or 0) - (pair["best"][key] or 0) for pair in pairs]) for key in ("success", "mean")
        )
