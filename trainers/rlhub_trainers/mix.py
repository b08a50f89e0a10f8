"""Where a step's tasks come from: a weighted mix of environments."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from rlhub import Environment, Group, RunError, Task, UsageError
from rlhub.arena import Arena
from rlhub.hashing import digest, seed_of
from rlhub.progress import say
from rlhub.settings import Recipe

HELD_OUT_LIMIT = 200


class Mix:
    """Each environment's tasks come in shuffled passes, or from its stream. `state` is all that a resume needs."""

    def __init__(self, recipe: Recipe, arena: Arena, weights: Sequence[float]) -> None:
        self.arena = arena
        self.seed = recipe.seed
        self.weights = {name: weight for name, weight in zip(arena.environments, weights, strict=True) if weight}
        if not self.weights:
            raise UsageError("every environment has weight 0; give one a positive weight")
        self.streams = {name: stream for name in self.weights if (stream := arena.environments[name].stream())}
        self.held_out: dict[str, list[Task]] = {}
        self.train: dict[str, list[Task]] = {}
        limit = HELD_OUT_LIMIT if recipe.eval.limit is None else recipe.eval.limit
        for name, env in arena.environments.items():
            self.held_out[name] = list(islice(env.tasks(recipe.eval.split), limit))
        for name, env in arena.environments.items():
            self.train[name] = self._read(env, recipe) if name in self.weights else []
            for task in (*self.held_out[name], *self.train[name]):
                arena.scorers[name].check(task)
        self.state: dict[str, Any] = {
            "drawn": dict.fromkeys(self.weights, 0),
            "streams": {name: {} for name in self.streams},
        }
        self._orders: dict[str, tuple[int, list[Task]]] = {}

    async def draw(self, count: int) -> list[Task]:
        """The next tasks. The environment that lags its weight most goes next, so shares are exact, not noisy."""
        drawn = self.state["drawn"]
        tasks = []
        streamed: Counter[str] = Counter()
        for _ in range(count):
            name = min(self.weights, key=lambda name: (drawn[name] + 0.5) / self.weights[name])
            if name in self.streams:
                streamed[name] += 1
            else:
                tasks.append(self.task_at(name, drawn[name]))
            drawn[name] += 1
        for name, wanted in streamed.items():
            self.state["streams"][name], fresh = await self._call_stream(name, "draw", wanted)
            tasks += [replace(task, env=name) for task in fresh]
        return tasks

    async def advance(self, groups: Sequence[Group]) -> None:
        for group in groups:
            if group.task.env in self.streams and not group.aided:
                self.state["streams"][group.task.env] = await self._call_stream(group.task.env, "advance", group)

    def task_at(self, name: str, place: int) -> Task:
        tasks = self.train[name]
        lap, index = divmod(place, len(tasks))
        if self._orders.get(name, (None,))[0] != lap:
            self._orders[name] = lap, random.Random(seed_of(self.seed, name, lap)).sample(tasks, len(tasks))
        return self._orders[name][1][index]

    async def _call_stream(self, name: str, action: str, argument: Any) -> Any:
        function, state = getattr(self.streams[name], action), self.state["streams"][name]
        [(returned, result)] = await self.arena.scorers[name].call(function, f"{name}'s {action}", [(state, argument)])
        if not returned:
            raise RunError(f"{name} could not {action} its tasks: {result.feedback}")
        return result

    def _read(self, env: Environment, recipe: Recipe) -> list[Task]:
        if env.name in self.streams and not recipe.warm_start.steps:
            return []
        tasks = list(islice(env.tasks("train"), recipe.max_train_tasks + 1))
        if len(tasks) > recipe.max_train_tasks:
            say(f"{env.name}: using the first {recipe.max_train_tasks:,} train tasks; raise max_train_tasks for more")
            tasks.pop()
        if recipe.eval.split == "test":
            held_out = {
                digest(self.arena.environments[name].split_key(task))
                for name, own in self.held_out.items()
                for task in own
            }
            unseen = [task for task in tasks if digest(env.split_key(task)) not in held_out]
            if len(unseen) < len(tasks):
                say(f"{env.name}: left out {len(tasks) - len(unseen)} train tasks that are also held out")
            tasks = unseen
        if not tasks:
            raise UsageError(f"{env.name} has no train tasks; add data, or lower env.test_share")
        return tasks
