"""What the loop and the methods may ask of a backend."""

import os
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar, Protocol

from rlhub import UsageError
from rlhub.errors import suggest

from ..rows import Row
from .requests import Completion, Decoding, Request

if TYPE_CHECKING:
    from rlhub.scoring.workers import Workers
    from rlhub.settings import Recipe

    from ..chat import Chat
    from ..losses import Loss
    from .hardware import Hardware

_BACKENDS = {
    "local": "rlhub_trainers.backends.local.backend:LocalBackend",
    "verl": "rlhub_trainers.backends.verl.backend:VerlBackend",
}


class Backend(Protocol):
    """Every call blocks, and all come from one thread."""

    capabilities: ClassVar[frozenset[str]]
    chat: "Chat"
    hardware: "Hardware"

    def __init__(self, recipe: "Recipe", cancel: threading.Event, trainable: bool) -> None: ...

    @staticmethod
    def survey(recipe: "Recipe") -> "Hardware":
        """What it would train on. This loads no model."""

    def host_scoring(self, workers: "Workers") -> None:
        """Moves the scoring processes to the nodes or GPUs that the recipe has for them."""

    def sample(self, requests: Sequence[Request], decoding: Decoding, reference: bool = False) -> list[Completion]: ...

    def logprobs(self, rows: Sequence[Row], reference: bool = False) -> list[list[float]]:
        """Of each row's targets, at the sampling temperature."""

    def entropies(self, rows: Sequence[Row]) -> list[list[float]]:
        """Of the distribution that each target is drawn from."""

    def forward_backward(self, rows: Sequence[Row], loss: "Loss") -> dict[str, float]:
        """Adds to the gradient, and returns the loss's metrics summed over micro-batches."""

    def keep_gradient(self, name: str) -> None:
        """Copies the gradient. Copies are checkpointed."""

    def dot(self, first: str | None = None, second: str | None = None) -> float:
        """The dot product of two kept gradients. None stands for the current one."""

    def add_gradient(self, name: str, factor: float) -> None:
        """Adds a multiple of a kept gradient to the current one."""

    def clear_gradient(self) -> None: ...

    def step(self, rate: float) -> float:
        """Clips, steps and clears. Returns the norm before clipping; if that is not finite, nothing changes."""

    def begin_rl(self, keep_reference: bool) -> None:
        """Resets the optimizer, and on request keeps the present weights as the reference."""

    def save(self, folder: Path) -> None:
        """Writes all that `load` needs, with the weights in `folder/model`."""

    def load(self, folder: Path) -> None: ...

    def export(self, folder: Path) -> None:
        """Writes a plain transformers model. Only `close` may follow."""

    def close(self) -> None:
        """Ends every process that it started."""


def backend_class(name: str) -> type[Backend]:
    if name not in _BACKENDS:
        raise UsageError(f"there is no backend {name!r}; {suggest(name, _BACKENDS)}")
    if name == "verl" and not all(map(find_spec, ("verl", "ray"))):
        raise UsageError("the verl backend needs verl; install rlhub's `verl` extra, or `vllm` on a machine with GPUs")
    if missing := [package for package in ("torch", "transformers", "peft") if not find_spec(package)]:
        raise UsageError(
            f"running a model here needs {', '.join(missing)}; "
            "install rlhub's `train` extra, or evaluate a server with --base-url"
        )
    # Read when transformers is imported. The second stops it from asking the Hub to convert old weights.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    return resolve_name(_BACKENDS[name])
