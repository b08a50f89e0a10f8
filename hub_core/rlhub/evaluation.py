"""Evaluates a model on held-out tasks, beside the trivial baselines."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib.metadata import entry_points
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from .arena import Arena
from .concurrency import in_order, run_sync, together
from .environment import Environment
from .errors import RunError, UsageError
from .failures import FailureWatch
from .lock import describe_run
from .progress import Counter, say
from .recipes import build_environments, load_recipe
from .runs import RunFolder
from .settings import Recipe, Sampling
from .tally import Tally
from .types import Episode, Group, Policy, Task

_ENOUGH_TO_JUDGE = 100


def evaluate(
    env: Any, *, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, **keys: Any
) -> dict[str, Any]:
    """Runs or resumes an evaluation, and returns its summary. Keyword arguments are recipe keys."""
    recipe = load_recipe(env, overrides, **keys)
    if not recipe.model:
        raise UsageError("there is no model to evaluate; pass --model")
    environments, weights = zip(*build_environments(recipe), strict=True)
    with Arena(environments, recipe.workers) as arena:
        tasks = {env.name: list(islice(env.tasks(recipe.eval.split), recipe.eval.limit)) for env in environments}
        for name, own in tasks.items():
            if not own:
                raise UsageError(f"{name} has no {recipe.eval.split} tasks to evaluate; try --split all")
            for task in own:
                arena.scorers[name].check(task)
            if recipe.eval.split == "test":
                say(f"{name}: evaluating {len(own)} held-out tasks; --split all takes every task")
        policy = _policy(recipe)
        with RunFolder(out, "eval", *describe_run(recipe, arena, weights, tasks, ())) as folder:
            say(f"{folder.path} is already finished" if folder.finished() else f"evaluating into {folder.path}")
            return folder.finished() or run_sync(_Evaluation(recipe, arena, folder, tasks).run(policy))


def evaluation_sampling(recipe: Recipe) -> Sampling:
    temperature = recipe.eval.temperature
    return recipe.sampling if temperature is None else recipe.sampling.model_copy(update={"temperature": temperature})


async def score_baselines(arena: Arena, env: Environment, tasks: Sequence[Task], samples: int) -> dict[str, Tally]:
    tallies = {}
    for name, baseline in env.baselines().items():
        tallies[name] = Tally(exhaustive=env.single_turn)
        progress = Counter(f"baseline {name}", len(tasks))
        async for group in in_order(partial(arena.baseline, baseline=baseline, samples=samples), tasks, 64):
            tallies[name].add(group, env)
            progress.advance()
    return tallies


def side_by_side(models: Mapping[str, Tally], baselines: Mapping[str, Tally], samples: int) -> dict[str, Any]:
    everything = [*models.values(), *baselines.values()]
    return {
        **{name: tally.summary(everything, samples) for name, tally in models.items()},
        "baselines": {name: tally.summary(everything, samples) for name, tally in baselines.items()},
    }


def _policy(recipe: Recipe) -> AbstractAsyncContextManager[Policy]:
    if recipe.base_url:
        from .server_policy import ServerPolicy

        return ServerPolicy(str(recipe.model), recipe.base_url, evaluation_sampling(recipe), recipe.api_key_env)
    # Through an entry point, since the core may not import the trainers.
    return entry_points(group="rlhub.policies")["local"].load()(recipe)


class _Evaluation:
    def __init__(self, recipe: Recipe, arena: Arena, folder: RunFolder, tasks: dict[str, list[Task]]) -> None:
        self.recipe, self.arena, self.folder, self.tasks = recipe, arena, folder, tasks
        self.pending = {(task.env, task.id): task for own in tasks.values() for task in own}
        self.numbers = dict(zip(self.pending, count()))
        self.left_out: set[tuple[str, str]] = set()
        self.tallies = {name: Tally() for name in tasks}
        self.watch = FailureWatch(arena, recipe.max_failure_share)

    async def run(self, source: AbstractAsyncContextManager[Policy]) -> dict[str, Any]:
        summary: dict[str, Any] = {"kind": "eval", "model": self.recipe.model, "failures": self.watch.examples}
        try:
            await self._resume()
            if self.pending:
                async with source as policy:
                    await self._sample(policy)
            if not self.watch.scored:
                raise RunError("every prompt was too long for the model; shorten them, or lower sampling.max_tokens")
            summary["results"] = {name: await self._result(env) for name, env in self.arena.environments.items()}
            self.watch.check_all()
        except RunError as error:
            self.folder.write_summary({"status": "stopped", "cause": str(error), **summary})
            raise
        return self.folder.write_summary({"status": "finished", **summary})

    async def _result(self, env: Environment) -> dict[str, Any]:
        samples = self.recipe.eval.samples
        played = [task for task in self.tasks[env.name] if (task.env, task.id) not in self.left_out]
        baselines = await score_baselines(self.arena, env, played, samples)
        result = side_by_side({"model": self.tallies[env.name]}, baselines, samples)
        self.folder.log_metrics({"phase": "eval", "env": env.name, **result["model"]})
        return result

    async def _resume(self) -> None:
        """Keeps every stored reply. A failure is never cached, so its group is scored again."""
        tasks = dict(self.pending)
        end = 0
        failed = {}
        for group, end in self.folder.stored_groups(tasks):  # noqa: B007
            if any(score.status == "failed" for score in group.scores):
                failed[group.task.env, group.task.id] = group
            else:
                await self._count(group)
        self.folder.rewind({"episodes.jsonl": end})
        if failed:
            # Where a step failed, the episode never ended, and has to be played again.
            replayable = [g for g in failed.values() if not any(map(_broke_off, g.episodes))]
            rescored = await together(self.arena.scorers[g.task.env].score(g.task, g.episodes) for g in replayable)
            for old, group in zip(replayable, rescored, strict=True):
                group.too_long = old.too_long
                await self._count(group)
            kept = (group for group, _ in self.folder.stored_groups(tasks) if _key(group) not in failed)
            self.folder.replace_groups(((group, self.numbers[_key(group)]) for group in chain(kept, rescored)), "eval")
        if end:
            say(f"resuming {self.folder.path}: {len(tasks) - len(self.pending)} of {len(tasks)} tasks are done")

    async def _sample(self, policy: Policy) -> None:
        recipe = self.recipe
        at_once = max(1, recipe.sampling.concurrency // recipe.eval.samples)
        # A server is kept full task by task; a local model does best with whole batches.
        lanes, size = (at_once + 1, 1) if recipe.base_url else (1, at_once)
        queue = iter(list(self.pending.values()))
        progress = Counter("tasks", len(self.numbers), len(self.numbers) - len(self.pending))

        async def lane() -> None:
            while tasks := list(islice(queue, size)):
                for group in await self.arena.sample(tasks, policy, recipe.eval.samples, recipe.seed):
                    self.folder.log_groups([(group, self.numbers[_key(group)])], "eval")
                    await self._count(group)
                progress.advance(len(tasks))
                if self.watch.scored >= _ENOUGH_TO_JUDGE:
                    self.watch.check_all()

        await together(lane() for _ in range(lanes))

    async def _count(self, group: Group) -> None:
        del self.pending[_key(group)]
        self.tallies[group.task.env].add(group, self.arena.environments[group.task.env])
        if not group.episodes:
            self.left_out.add(_key(group))
        await self.watch.note([group])


def _broke_off(episode: Episode) -> bool:
    return episode.verdict is not None and episode.verdict.status == "failed"


def _key(group: Group) -> tuple[str, str]:
    return group.task.env, group.task.id
