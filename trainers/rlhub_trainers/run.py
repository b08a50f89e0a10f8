"""A training run as its methods see it."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from rlhub import Group, Policy, Task
from rlhub.arena import Arena
from rlhub.failures import FailureWatch
from rlhub.hashing import seed_of
from rlhub.settings import Recipe

from .backends import Backend
from .compute import Compute
from .policy import BackendPolicy
from .stages import Method


class Run:
    backend: Backend
    """Sync stages call it directly. Async ones go through `await run.compute(function, *arguments)`."""

    def __init__(self, recipe: Recipe, arena: Arena, methods: Mapping[str, Method], compute: Compute) -> None:
        self.recipe = recipe
        self.arena = arena
        self.environments = arena.environments
        self.methods = methods
        self.compute = compute
        self.watch = FailureWatch(arena, recipe.max_failure_share)
        self.step = 0
        """The RL step under way, from 1."""
        self.samples = 0
        """Episodes sampled for training so far, probes included."""
        self.updates = 0
        """Optimizer steps so far."""
        self.metrics: dict[str, Any] = {}
        """What a method puts here is logged with the step."""
        self.states: dict[str, dict[str, Any]] = {name: {} for name in methods}
        self._calls = 0
        self._generators: dict[str, random.Random] = {}

    def state(self, method: Method) -> dict[str, Any]:
        """The method's own data, saved with the weights: plain values, lists, dicts and tensors."""
        return self.states[self._name(method)]

    def random(self, method: Method) -> random.Random:
        """The method's own generator. It is seeded anew each step, so a resumed run draws the same numbers."""
        name = self._name(method)
        return self._generators.setdefault(name, random.Random(seed_of(self.recipe.seed, name, self.step)))

    def policy(self, *, reference: bool = False, **sampling: Any) -> Policy:
        """The model under training, or its reference, with another `prefill`, `temperature` or `top_p` if given."""
        settings = self.recipe.sampling.model_copy(update=sampling)
        return BackendPolicy(self.backend, self.compute, settings, reference=reference)

    async def sample(
        self, tasks: Sequence[Task], samples: int | None = None, policy: Policy | None = None
    ) -> list[Group]:
        """One scored group for each task. It passes through no stage, so it also serves as a probe."""
        self._calls += 1
        seed = seed_of(self.recipe.seed, self.step, self._calls)
        groups = await self.arena.sample(tasks, policy or self.policy(), samples or self.recipe.group_size, seed)
        self.samples += sum(len(group.episodes) for group in groups)
        await self.watch.note(groups)
        return groups

    def begin_step(self, step: int) -> None:
        self.step, self.metrics, self._calls, self._generators = step, {}, 0, {}

    def _name(self, method: Method) -> str:
        return next(name for name, known in self.methods.items() if known is method)
