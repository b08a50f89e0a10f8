"""A model under training, whole or as one rank's shard: its passes, gradient, reference and saved state."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as sharded
from safetensors.torch import load_file
from torch import Tensor

from rlhub import RunError
from rlhub.settings import Recipe

from ..rows import Row
from .local.forward import token_stats


class Learner:
    model: Any
    """The transformers module."""
    adapters: Any
    """peft's wrapper around it, or None."""
    optimizer: Any
    device: torch.device
    dtype: torch.dtype
    """Of the arithmetic."""
    shared: bool

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.reference: dict[str, Tensor] = {}
        self.kept: dict[str, dict[str, Tensor]] = {}

    @property
    def trained(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.model.named_parameters() if value.requires_grad}

    def keep_gradient(self, name: str) -> None:
        self.kept[name] = {key: part.clone() for key, part in zip(self.trained, self._gradient(), strict=True)}

    def dot(self, first: str | None = None, second: str | None = None) -> float:
        pairs = zip(self._parts(first), self._parts(second), strict=True)
        return sum((left * right).sum(dtype=torch.float64).item() for left, right in pairs)

    def add_gradient(self, name: str, factor: float) -> None:
        for gradient, kept in zip(self._parts(None), self._parts(name), strict=True):
            gradient.add_(kept, alpha=factor)

    def clear_gradient(self) -> None:
        self.optimizer.zero_grad()

    def begin_rl(self, keep_reference: bool) -> None:
        self.optimizer.state.clear()
        if keep_reference:
            self.reference = {name: self._set_aside(value) for name, value in self.trained.items()}

    def load(self, folder: Path) -> None:
        self.clear_gradient()
        self._load_weights(folder / "model")
        trained = self.trained
        found: dict[str, dict[str, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        targets = {}
        stored: Mapping[str, Any] = sharded.FileSystemReader(folder / "optimizer").read_metadata().state_dict_metadata
        for path, entry in stored.items():
            part, _, rest = path.partition("/")
            label, _, name = rest.rpartition("/")
            if entry.size != trained[name].shape:  # such as the optimizer's count of steps
                target = torch.empty(entry.size, dtype=entry.properties.dtype)
            else:
                target = self._set_aside(trained[name]) if part == "reference" else torch.empty_like(trained[name])
            targets[path] = found[part][label][name] = target
        with _alone_too():
            sharded.load(targets, checkpoint_id=folder / "optimizer")
        self.optimizer.state.clear()
        for label, values in found["optimizer"].items():
            for name, value in values.items():
                self.optimizer.state[trained[name]][label] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict())  # which moves each entry to where it is used
        self.reference, self.kept = found["reference"]["weights"], dict(found["kept"])

    def _save_state(self, folder: Path) -> None:
        """In a format that any number of ranks can read."""
        state = {f"reference/weights/{name}": value for name, value in self.reference.items()}
        state |= {f"kept/{label}/{name}": value for label, own in self.kept.items() for name, value in own.items()}
        for name, value in self.trained.items():
            state |= {f"optimizer/{key}/{name}": own for key, own in self.optimizer.state.get(value, {}).items()}
        with _alone_too():
            sharded.save(state, checkpoint_id=folder / "optimizer")

    def _saved_weights(self, folder: Path) -> dict[str, Tensor]:
        """The trained weights in a checkpoint's model, whole."""
        if self.adapters:
            saved = load_file(folder / "adapter_model.safetensors")
            return {name: saved[f"base_model.model.{name.replace('.default', '')}"] for name in self.trained}
        plain: Any = next(kind for kind in type(self.model).__mro__ if not kind.__name__.startswith("FSDP"))
        return plain.from_pretrained(folder, dtype=torch.float32).state_dict()

    def _load_weights(self, folder: Path) -> None:
        saved = self._saved_weights(folder)
        for name, value in self.trained.items():
            value.detach().copy_(saved[name])

    def _set_aside(self, value: Tensor) -> Tensor:
        """A copy, for the reference."""
        return value.detach().clone()

    def swap_reference(self) -> None:
        """Exchanges the trained weights and the reference's."""
        for name, value in self.trained.items():
            value.data, self.reference[name] = self.reference[name], value.data

    def _gradient(self) -> list[Tensor]:
        """Zero where no row reached, so that skipping flat groups gives the step that computing them would."""
        gradient = []
        for value in self.trained.values():
            if value.grad is None:
                value.grad = torch.zeros_like(value)
            gradient.append(value.grad)
        return gradient

    def _parts(self, name: str | None) -> list[Tensor]:
        """What this process holds of a kept gradient, or of the current one."""
        parts = [self.kept[name][key] for key in self.trained] if name else self._gradient()
        return [own_part(part) for part in parts]

    def _stats(self, rows: Sequence[Row], entropy: bool) -> Tensor:
        temperature = self.recipe.sampling.temperature or 1.0
        return token_stats(self.model, rows, temperature, self.device, shared=self.shared, entropy=entropy)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    @contextmanager
    def _as_reference(self, reference: bool) -> Iterator[None]:
        if not reference:
            yield
            return
        self.swap_reference()
        try:
            yield
        finally:
            self.swap_reference()


def require_reference(kept: bool) -> None:
    if not kept:
        raise RunError("a method used the reference model without declaring it; add 'reference' to its `needs`")


def own_part(tensor: Any) -> Tensor:
    """The writable part of a sharded tensor that this rank holds, or all of a plain one."""
    return tensor.detach().to_local() if hasattr(tensor, "to_local") else tensor


@contextmanager
def _alone_too() -> Iterator[None]:
    """torch warns when there is only one process, and reports a failure as a BaseException."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        try:
            yield
        except sharded.CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None
