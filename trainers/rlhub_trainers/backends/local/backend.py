"""The backend's operations on one device."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import torch

from rlhub import RunError
from rlhub.progress import say
from rlhub.scoring.workers import Workers
from rlhub.settings import Recipe

from ...losses import Loss, Tokens
from ...rows import Row
from ..hardware import Hardware, cpu_threads, reserve_here
from ..learner import Learner, require_reference
from ..requests import Completion, Decoding, Interrupted, Request
from .forward import micro_batches
from .loading import add_lora, chat_for, find_model, load_model, pick_device, recompute_layers
from .sampler import Sampler


class LocalBackend(Learner):
    capabilities: ClassVar[frozenset[str]] = frozenset({"model", "reference"})
    """`model`: a method may reach the torch module as `backend.model`. `reference`: it may use the reference."""

    def __init__(self, recipe: Recipe, cancel: threading.Event, trainable: bool) -> None:
        super().__init__(recipe)
        self.cancel = cancel
        self.device, self.dtype = pick_device(recipe)
        self.hardware = self.survey(recipe)
        if trainable and (recipe.gpus or recipe.ray_address or recipe.verl):
            say("the local backend uses one device; gpus, ray_address and verl apply to --backend verl")
        torch.set_num_threads(cpu_threads(recipe))
        weights = torch.float32 if trainable and not recipe.lora else self.dtype
        # For evaluation adapters stay apart: merged into bf16 weights, a small update would round away.
        source = find_model(str(recipe.model), as_adapters=weights == torch.bfloat16 and not trainable)
        self.model, tokenizer, self.shared = load_model(source, weights, recipe.share_prompts, merge=trainable)
        self.adapters = add_lora(self.model, source, recipe.lora, recipe.seed) if trainable and recipe.lora else None
        with _advice_on_memory():
            self.model.to(self.device)
        if recipe.gradient_checkpointing:
            recompute_layers(self.model)
        self.chat = chat_for(self.model.config, self.model.generation_config, tokenizer, recipe.sampling)
        if trainable:
            options = recipe.optimizer
            self.optimizer = torch.optim.AdamW(
                self.trained.values(), options.lr, options.betas, weight_decay=options.weight_decay, fused=True
            )
        say(f"{recipe.model} on {self.hardware}, {'shared prompts' if self.shared else 'plain path'}")

    @staticmethod
    def survey(recipe: Recipe) -> Hardware:
        return Hardware.here(*pick_device(recipe))

    def host_scoring(self, workers: Workers) -> None:
        reserve_here(workers, self.recipe.reserve_gpus)

    def sample(self, requests: Sequence[Request], decoding: Decoding, reference: bool = False) -> list[Completion]:
        with self._running(reference):
            return Sampler(self.model, self.chat.tokenizer, decoding, self.cancel).sample(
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

    def save(self, folder: Path) -> None:
        if self.adapters:  # left to decide about the embeddings, peft would ask the Hub
            self.adapters.save_pretrained(folder / "model", save_embedding_layers=False)
        else:
            self.model.save_pretrained(folder / "model")
        self.chat.tokenizer.save_pretrained(folder / "model")
        self._save_state(folder)

    def export(self, folder: Path) -> None:
        model = self.adapters.to("cpu", torch.float32).merge_and_unload() if self.adapters else self.model
        model.save_pretrained(folder)
        self.chat.tokenizer.save_pretrained(folder)

    def close(self) -> None:
        """There is nothing to stop."""

    def _micro_batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        for indices in micro_batches(rows, self.recipe.micro_batch_tokens, shared=self.shared):
            if self.cancel.is_set():
                raise Interrupted
            yield indices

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
        if reference:
            require_reference(bool(self.reference))
        with self._as_reference(reference), self._autocast(), _advice_on_memory():
            yield


@contextmanager
def _advice_on_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError(
            "the GPU is out of memory; lower micro_batch_tokens or sampling.concurrency, "
            "set gradient_checkpointing=true, or start a new run with lora=true"
        ) from error
