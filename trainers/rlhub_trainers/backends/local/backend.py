"""The backend's operations on one device."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from rlhub import RunError
from rlhub.progress import say
from rlhub.scoring.workers import usable_cores
from rlhub.settings import Recipe

from ...chat import Chat
from ...losses import Loss, Tokens
from ...rows import Row
from ..requests import Completion, Decoding, Interrupted, Request
from .forward import micro_batches, token_stats
from .loading import add_lora, find_model, load_model, pick_device, recompute_layers
from .sampler import Sampler


class LocalBackend:
    capabilities: ClassVar[frozenset[str]] = frozenset({"model", "reference"})
    """`model`: a method may reach the torch module as `backend.model`. `reference`: it may use the reference."""

    def __init__(self, recipe: Recipe, cancel: threading.Event, trainable: bool) -> None:
        self.recipe = recipe
        self.cancel = cancel
        self.device, self.dtype = pick_device(recipe)
        torch.set_num_threads(recipe.threads or min(torch.get_num_threads(), usable_cores()))
        weights = torch.float32 if trainable and not recipe.lora else self.dtype
        # For evaluation adapters stay apart: merged into bf16 weights, a small update would round away.
        source = find_model(str(recipe.model), as_adapters=weights == torch.bfloat16 and not trainable)
        self.model, tokenizer, self.shared = load_model(source, weights, recipe.share_prompts, merge=trainable)
        self.adapters = add_lora(self.model, source, recipe.lora, recipe.seed) if trainable and recipe.lora else None
        with _advice_on_memory():
            self.model.to(self.device)
        if recipe.gradient_checkpointing:
            recompute_layers(self.model)
        ends = self.model.generation_config.eos_token_id
        context_size = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        self.chat = Chat(tokenizer, recipe.sampling, ends if isinstance(ends, list) else [ends], context_size)
        self.trained = {name: value for name, value in self.model.named_parameters() if value.requires_grad}
        self.optimizer: Any = self._new_optimizer() if trainable else None
        self.reference: dict[str, Tensor] = {}
        self.kept: dict[str, list[Tensor]] = {}
        path = "shared prompts" if self.shared else "plain path"
        say(f"{recipe.model} on {self.device}, {str(self.dtype).removeprefix('torch.')}, {path}")

    def sample(self, requests: Sequence[Request], decoding: Decoding, reference: bool = False) -> list[Completion]:
        with self._running(reference):
            return Sampler(self.model, decoding, self.cancel).sample(
                requests,
                shared=self.shared,
                batch_size=self.recipe.sampling.concurrency,
                budget=self.recipe.micro_batch_tokens,
            )

    def logprobs(self, rows: Sequence[Row], reference: bool = False) -> list[list[float]]:
        return self._read(rows, reference, entropy=False)

    def entropies(self, rows: Sequence[Row]) -> list[list[float]]:
        return self._read(rows, False, entropy=True)

    def forward_backward(self, rows: Sequence[Row], loss: Loss) -> dict[str, float]:
        totals: Counter[str] = Counter()
        for indices in self._micro_batches(rows):
            batch = [rows[index] for index in indices]
            with self._running(reference=False):
                stats = self._stats(batch, loss.needs_entropy)
            value, metrics = loss(Tokens(batch, *stats.unbind(-1)))
            with _advice_on_memory():
                value.backward()
            totals.update(metrics)
        return dict(totals)

    def keep_gradient(self, name: str) -> None:
        self.kept[name] = [gradient.clone() for gradient in self._gradient()]

    def dot(self, first: str | None = None, second: str | None = None) -> float:
        left, right = (self.kept[name] if name else self._gradient() for name in (first, second))
        return sum((a * b).sum(dtype=torch.float64).item() for a, b in zip(left, right, strict=True))

    def add_gradient(self, name: str, factor: float) -> None:
        for gradient, kept in zip(self._gradient(), self.kept[name], strict=True):
            gradient.add_(kept, alpha=factor)

    def clear_gradient(self) -> None:
        self.optimizer.zero_grad()

    def step(self, rate: float) -> float:
        norm = torch.nn.utils.get_total_norm(self._gradient(), foreach=True)
        if norm.isfinite():
            self.optimizer.param_groups[0]["lr"] = rate
            # The fused kernel divides by this as it reads the gradient, which saves clipping a pass of its own.
            self.optimizer.grad_scale = (norm / self.recipe.optimizer.max_grad_norm).clamp(min=1)
            with _advice_on_memory():
                self.optimizer.step()
        self.clear_gradient()
        return norm.item()

    def begin_rl(self, keep_reference: bool) -> None:
        self.optimizer = self._new_optimizer()
        if keep_reference:
            self.reference = {name: value.detach().clone() for name, value in self.trained.items()}

    def save(self, folder: Path) -> None:
        if self.adapters:  # left to decide about the embeddings, peft would ask the Hub
            self.adapters.save_pretrained(folder / "model", save_embedding_layers=False)
        else:
            self.model.save_pretrained(folder / "model")
        self.chat.tokenizer.save_pretrained(folder / "model")
        torch.save({"optimizer": self.optimizer.state_dict(), "kept": self.kept}, folder / "optimizer.pt")
        if self.reference:
            save_file(self.reference, folder / "reference.safetensors")

    def load(self, folder: Path) -> None:
        if self.adapters:
            from peft import set_peft_model_state_dict

            set_peft_model_state_dict(self.adapters, load_file(folder / "model" / "adapter_model.safetensors"))
        else:
            saved = type(self.model).from_pretrained(folder / "model", dtype=torch.float32)
            self.model.load_state_dict(saved.state_dict())
        state = torch.load(folder / "optimizer.pt", map_location="cpu", weights_only=True)
        self.optimizer.load_state_dict(state["optimizer"])
        self.kept = {name: [part.to(self.device) for part in parts] for name, parts in state["kept"].items()}
        if (reference := folder / "reference.safetensors").exists():
            self.reference = {name: value.to(self.device, copy=True) for name, value in load_file(reference).items()}

    def export(self, folder: Path) -> None:
        model = self.adapters.to("cpu", torch.float32).merge_and_unload() if self.adapters else self.model
        model.save_pretrained(folder)
        self.chat.tokenizer.save_pretrained(folder)

    def _new_optimizer(self) -> Any:
        options = self.recipe.optimizer
        return torch.optim.AdamW(
            self.trained.values(), options.lr, options.betas, weight_decay=options.weight_decay, fused=True
        )

    def _gradient(self) -> list[Tensor]:
        """Zero where no row reached, so that skipping flat groups gives the step that computing them would."""
        for value in self.trained.values():
            if value.grad is None:
                value.grad = torch.zeros_like(value)
        return [value.grad for value in self.trained.values()]

    def _micro_batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        for indices in micro_batches(rows, self.recipe.micro_batch_tokens, shared=self.shared):
            if self.cancel.is_set():
                raise Interrupted
            yield indices

    def _stats(self, rows: Sequence[Row], entropy: bool) -> Tensor:
        temperature = self.recipe.sampling.temperature or 1.0
        return token_stats(self.model, rows, temperature, shared=self.shared, entropy=entropy)

    @torch.no_grad()
    def _read(self, rows: Sequence[Row], reference: bool, entropy: bool) -> list[list[float]]:
        found: dict[int, list[float]] = {}
        with self._running(reference):
            for indices in self._micro_batches(rows):
                stats = self._stats([rows[index] for index in indices], entropy)
                found.update(zip(indices, stats[..., -1].tolist(), strict=True))
        return [found[index][: len(row.targets)] for index, row in enumerate(rows)]

    @contextmanager
    def _running(self, reference: bool) -> Iterator[None]:
        if reference and not self.reference:
            raise RunError("a method used the reference model without declaring it; add 'reference' to its `needs`")

        def swap() -> None:
            for name, value in self.trained.items() if reference else ():
                value.data, self.reference[name] = self.reference[name], value.data

        swap()
        try:
            with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16), _advice_on_memory():
                yield
        finally:
            swap()


@contextmanager
def _advice_on_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU is out of memory; lower micro_batch_tokens or sampling.concurrency, "
            "set gradient_checkpointing=true, or start a new run with lora=true"
        ) from error
