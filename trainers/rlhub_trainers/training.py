"""Checks a recipe, opens its run folder, and starts the loop."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlhub import UsageError
from rlhub.arena import Arena
from rlhub.concurrency import run_sync
from rlhub.lock import describe_run, plain
from rlhub.progress import say
from rlhub.recipes import build_environments, load_recipe
from rlhub.runs import RunFolder
from rlhub.settings import Recipe
from rlhub.sources import resolve

from .backends import backend_class
from .compute import Compute
from .mix import Mix
from .run import Run
from .stages import Method, Stages

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def train(
    env: Any, *, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, **keys: Any
) -> dict[str, Any]:
    """Runs or resumes training, and returns its summary. Keyword arguments are recipe keys."""
    recipe = load_recipe(env, overrides, **keys)
    if recipe.base_url:
        raise UsageError("a model behind a server cannot be trained; remove base_url")
    recipe.model = recipe.model or DEFAULT_MODEL
    methods = _build_methods(recipe)
    recipe.methods = {name: plain(method) for name, method in methods.items()}
    stages = Stages(methods)
    environments, weights = zip(*build_environments(recipe), strict=True)
    with Arena(environments, recipe.workers) as arena, Compute() as compute:
        run = Run(recipe, arena, methods, compute)
        stages.hook.check(run=run)
        mix = Mix(recipe, arena, weights)
        backend = backend_class(recipe.backend)
        for name, method in methods.items():
            if lacking := method.needs - backend.capabilities:
                raise UsageError(f"{name} needs {min(lacking)!r}, which the {recipe.backend} backend lacks; drop it")

        if any("model" in method.needs for method in methods.values()):
            recipe.share_prompts = False  # on the shared path, the module cannot be called as it stands

        from .loop import Loop  # these import torch, which is slow and is now known to be there
        from .warm_start import WarmStart

        stages.loss_terms()
        warm_start = WarmStart(run, mix)
        tasks = {name: [*mix.train[name], *mix.held_out[name]] for name in arena.environments}

        async def start() -> dict[str, Any]:
            run.backend = await compute(backend, recipe, compute.cancel, True)
            return await Loop(run, stages, mix, warm_start, folder).train()

        with RunFolder(out, "train", *describe_run(recipe, arena, weights, tasks, methods.values())) as folder:
            if summary := folder.finished():
                say(f"{folder.path} is already finished")
                return summary
            say(f"training into {folder.path}")
            return run_sync(start())


def _build_methods(recipe: Recipe) -> dict[str, Method]:
    methods = {}
    named: dict[Any, dict[str, Any]] = {"grpo": {}}
    for name, options in (named | recipe.methods).items():
        kind = resolve("methods", name) if isinstance(name, str) else name
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise UsageError(f"{name} is not a method; subclass rlhub_trainers.Method")
        label = name.rpartition(":")[2] if isinstance(name, str) else kind.__name__.lower()
        methods[label] = kind.from_options(options, f"method {label}")
    return methods
