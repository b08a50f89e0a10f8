"""The stages of a training step, and the methods that fill them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar

import pluggy

from rlhub import Group, Options, Task, UsageError
from rlhub.errors import suggest

from .rows import Advantage, Row

if TYPE_CHECKING:
    from .losses import LossTerm
    from .run import Run

stage = pluggy.HookimplMarker("rlhub_trainers")
_spec = pluggy.HookspecMarker("rlhub_trainers")


class Method(Options):
    """A training technique: options, and methods marked `@stage` that take only the arguments they need."""

    needs: ClassVar[frozenset[str]] = frozenset()
    """Capabilities that the backend must have."""
    conflicts: ClassVar[frozenset[str]] = frozenset()
    """Names of the methods that it cannot run beside."""


@dataclass
class Step:
    """The optimizer step that is about to be taken."""

    rate: float
    skip: bool = False


class Specs:
    @_spec
    def check(self, run: "Run") -> None:
        """Raises `UsageError` if the method cannot work in this run. The model is not loaded yet."""

    @_spec
    def select_tasks(self, run: "Run", count: int, proceed: Callable[[int], Awaitable[list[Task]]]) -> Any:
        """Async. Returns the step's tasks; `await proceed(count)` draws some."""

    @_spec
    def rollout(self, run: "Run", tasks: list[Task], proceed: Callable[[list[Task]], Awaitable[list[Group]]]) -> Any:
        """Async. Returns scored groups; `await proceed(tasks)` samples one for each task."""

    @_spec(firstresult=True)
    def advantages(
        self, run: "Run", groups: list[Group], rewards: list[list[float | None]]
    ) -> list[list[Advantage]] | None:
        """For each group, each episode's advantage. A wrapper may first edit `rewards`. It must change no state."""

    @_spec
    def rows(self, run: "Run", groups: list[Group], rows: list[Row]) -> None:
        """Edits or extends the step's rows in place."""

    @_spec
    def reweight(self, run: "Run", rows: list[Row]) -> None:
        """Edits a minibatch's rows under the current weights. Denominators are already fixed."""

    @_spec
    def token_loss(self) -> "list[LossTerm] | None":
        """The method's loss terms."""

    @_spec
    def before_step(self, run: "Run", step: Step) -> None:
        """Scales the rate, edits the gradient through the backend, or skips the step."""

    @_spec
    def observe(self, run: "Run", groups: list[Group]) -> None:
        """After the update: the place to advance the method's state."""


class Stages:
    """The methods of one run. The first is GRPO; each later one runs outside, and before, the earlier."""

    def __init__(self, methods: Mapping[str, Method]) -> None:
        self.methods = methods
        manager = pluggy.PluginManager("rlhub_trainers")
        manager.add_hookspecs(Specs)
        known = [name for name in vars(Specs) if not name.startswith("_")]
        for name, method in methods.items():
            members = {key: value for kind in type(method).__mro__[::-1] for key, value in vars(kind).items()}
            marked = [key for key, value in members.items() if "rlhub_trainers_impl" in getattr(value, "__dict__", ())]
            if unknown := [key for key in marked if key not in known]:
                raise UsageError(f"the method {name} has no stage {unknown[0]!r}; {suggest(unknown[0], known)}")
            if unmarked := [key for key in known if callable(members.get(key)) and key not in marked]:
                raise UsageError(f"the method {name} defines {unmarked[0]} but it would never run; mark it @stage")
            try:
                manager.register(SimpleNamespace(**{key: getattr(method, key) for key in marked}), name)
            except pluggy.PluginValidationError as error:
                raise UsageError(f"the method {name} does not fit its stage: {error}") from None
            if rivals := method.conflicts & methods.keys():
                raise _conflict([name, min(rivals)], "cannot run together")
        self.hook = manager.hook
        replacing = [impl.plugin_name for impl in self.hook.advantages.get_hookimpls() if not impl.wrapper]
        if len(replacing) > 2:
            raise _conflict(replacing[1:], "both compute the advantages")

    def chained(self, name: str, run: "Run", innermost: Callable[[Any], Awaitable[Any]]) -> Callable[[Any], Any]:
        """An async stage. Pluggy's calls are synchronous, so its implementations are chained as middleware."""

        async def call(impl: Any, proceed: Any, value: Any) -> Any:
            offered = {"run": run, "proceed": proceed, "count": value, "tasks": value}
            return await impl.function(*(offered[argument] for argument in impl.argnames))

        for impl in getattr(self.hook, name).get_hookimpls():
            innermost = partial(call, impl, innermost)
        return innermost

    def loss_terms(self) -> "list[LossTerm]":
        terms: dict[str, tuple[str, LossTerm]] = {}
        for impl in self.hook.token_loss.get_hookimpls():
            offered: Any = impl.function()
            for term in offered or ():
                if term.name in terms and terms[term.name][0] != "grpo":
                    raise _conflict([terms[term.name][0], impl.plugin_name], f"both define the {term.name} loss")
                terms[term.name] = impl.plugin_name, term
        return [term for _, term in terms.values()]

    def needs_reference(self) -> bool:
        declared = any("reference" in method.needs for method in self.methods.values())
        return declared or any(term.needs_reference for term in self.loss_terms())


def _conflict(names: Iterable[str], reason: str) -> UsageError:
    return UsageError(f"the methods {' and '.join(names)} {reason}; choose one")
