"""Checks a recipe, opens its run folder, and starts the loop."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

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

if TYPE_CHECKING:
    from .loop import Loop

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def train(
    env: Any, *, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, **keys: Any
) -> dict[str, Any]:
    """Runs or resumes training, and returns its summary. Keyword arguments are recipe keys."""
    with Training(load_recipe(env, overrides, **keys)) as training, training.folder(out) as folder:
        if summary := folder.finished():
            say(f"{folder.path} is already finished")
            return summary
        say(f"training into {folder.path}")

        async def whole_run() -> dict[str, Any]:
            loop = await training.start(folder)
            await loop.train()
            return await loop.finish()

        return run_sync(whole_run())


class Training:
    """A recipe that has passed every check that needs no model. Use it in a `with` block."""

    def __init__(self, recipe: Recipe) -> None:
        if recipe.base_url:
            raise UsageError("a model behind a server cannot be trained; remove base_url")
        recipe.model = recipe.model or DEFAULT_MODEL
        methods = build_methods(recipe)
        recipe.methods = {name: plain(method) for name, method in methods.items()}
        self.stages = Stages(methods)
        environments, self.weights = zip(*build_environments(recipe), strict=True)
        with ExitStack() as stack:
            # Closed last: the model's thread may still be starting the backend, and the arena may run on its nodes.
            self._backend_open = stack.enter_context(ExitStack())
            arena = stack.enter_context(Arena(environments, recipe.workers))
            self.run = Run(recipe, arena, methods, stack.enter_context(Compute()))
            self.stages.hook.check(run=self.run)
            self.mix = Mix(recipe, arena, self.weights)
            self.backend = backend_class(recipe.backend)
            for name, method in methods.items():
                if lacking := method.needs - self.backend.capabilities:
                    raise UsageError(
                        f"{name} needs {min(lacking)!r}, which the {recipe.backend} backend lacks; drop it"
                    )
            if any("model" in method.needs for method in methods.values()):
                recipe.share_prompts = False  # on the shared path, the module cannot be called as it stands

            from .warm_start import WarmStart  # this imports torch, which is slow and is now known to be there

            self.stages.loss_terms()
            self.warm_start = WarmStart(self.run, self.mix)
            self._open = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def folder(self, out: str | Path | None) -> RunFolder:
        run, mix = self.run, self.mix
        tasks = {name: [*mix.train[name], *mix.held_out[name]] for name in run.environments}
        return RunFolder(out, "train", *describe_run(run.recipe, run.arena, self.weights, tasks, run.methods.values()))

    async def start(self, folder: RunFolder) -> "Loop":
        """Loads the model."""
        from .loop import Loop

        run = self.run

        def open_backend() -> None:
            run.backend = self.backend(run.recipe, run.compute.cancel, True)
            self._backend_open.callback(run.backend.close)
            run.backend.host_scoring(run.arena.workers)

        await run.compute(open_backend)
        return Loop(run, self.stages, self.mix, self.warm_start, folder)


def build_methods(recipe: Recipe) -> dict[str, Method]:
    methods = {}
    named: dict[Any, dict[str, Any]] = {"grpo": {}}
    for name, options in (named | recipe.methods).items():
        kind = resolve("methods", name) if isinstance(name, str) else name
        if not (isinstance(kind, type) and issubclass(kind, Method)):
            raise UsageError(f"{name} is not a method; subclass rlhub_trainers.Method")
        label = name.rpartition(":")[2] if isinstance(name, str) else kind.__name__.lower()
        methods[label] = kind.from_options(options, f"method {label}")
    return methods
