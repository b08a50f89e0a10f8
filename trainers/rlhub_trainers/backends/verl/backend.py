"""The backend's operations, as calls to verl's workers."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar

from transformers.utils import cached_file

from rlhub import RunError, UsageError
from rlhub.errors import describe
from rlhub.progress import say
from rlhub.scoring.shipping import pack
from rlhub.scoring.workers import Workers
from rlhub.settings import Recipe

from ...losses import Loss
from ...rows import Row
from ..hardware import Hardware, cpu_threads, reserve_here
from ..learner import require_reference
from ..local.forward import inputs_of, micro_batches
from ..local.loading import add_lora, base_of_adapters, chat_for, find_model, load_outline, recompute_layers
from ..local.tree import even_parts
from ..requests import Completion, Decoding, Interrupted, Request
from . import cluster
from .calls import Calls
from .scoring import spread
from .settings import CPU_VARIABLES, QUIET_VARIABLES, ROLLOUT, passed_through


class VerlBackend:
    capabilities: ClassVar[frozenset[str]] = frozenset({"reference"})
    survey = staticmethod(cluster.survey)

    def __init__(self, recipe: Recipe, cancel: threading.Event, trainable: bool) -> None:
        self.recipe = recipe
        self.cancel = cancel
        self.hardware: Hardware = self.survey(recipe)
        self._has_reference = False
        with ExitStack() as self._closing, redirect_stdout(sys.stderr):
            self._start()
            self._closing = self._closing.pop_all()

    def host_scoring(self, workers: Workers) -> None:
        if self.recipe.ray_address:
            spread(workers, self.recipe.workers, self.recipe.reserve_gpus)
        else:
            reserve_here(workers, self.recipe.reserve_gpus)

    def sample(self, requests: Sequence[Request], decoding: Decoding, reference: bool = False) -> list[Completion]:
        if reference:
            require_reference(self._has_reference)
        self._check_cancel()
        return self.samplers.sample(requests, decoding, reference)

    def logprobs(self, rows: Sequence[Row], reference: bool = False) -> list[list[float]]:
        if reference:
            require_reference(self._has_reference)
        return self._read(rows, reference, entropy=False)

    def entropies(self, rows: Sequence[Row]) -> list[list[float]]:
        return self._read(rows, False, entropy=True)

    def forward_backward(self, rows: Sequence[Row], loss: Loss) -> dict[str, float]:
        try:
            packed = pack(loss)
        except Exception as error:
            raise UsageError(f"a loss term cannot be pickled ({describe(error)}); make it a pure function") from error
        totals: Counter[str] = Counter()
        for rank, (_, (metrics, failure)) in enumerate(
            self._passes(rows, "forward_backward", packed, loss.needs_entropy)
        ):
            if failure:
                self.clear_gradient()
                raise RunError(f"the loss failed on rank {rank} ({failure}); mend the method")
            totals.update(metrics)
        return dict(totals)

    def keep_gradient(self, name: str) -> None:
        self._on_all("keep_gradient", name)

    def dot(self, first: str | None = None, second: str | None = None) -> float:
        return sum(self._on_all("dot", first, second))

    def add_gradient(self, name: str, factor: float) -> None:
        self._on_all("add_gradient", name, float(factor))

    def clear_gradient(self) -> None:
        self._on_all("clear_gradient")

    def step(self, rate: float) -> float:
        return self._on_all("step", float(rate))[0]

    def begin_rl(self, keep_reference: bool) -> None:
        self._on_all("begin_rl", keep_reference)
        self._has_reference |= keep_reference

    def save(self, folder: Path) -> None:
        self._on_all("save", folder.resolve())
        self.chat.tokenizer.save_pretrained(folder / "model")

    def load(self, folder: Path) -> None:
        self._on_all("load", folder.resolve())
        self._has_reference = self._on_all("has_reference")[0]

    def export(self, folder: Path) -> None:
        self._on_all("export", folder.resolve())
        self.chat.tokenizer.save_pretrained(folder)

    def close(self) -> None:
        self._closing.close()

    def _start(self) -> None:
        recipe, hardware = self.recipe, self.hardware
        vllm = passed_through(recipe).get(f"{ROLLOUT}.name") == "vllm" or hardware.device == "cuda"
        if vllm and not find_spec("vllm"):
            raise UsageError("on GPUs the verl backend samples with vLLM; install rlhub's `vllm` extra")
        # Ray starts while verl is imported and the model is fetched.
        head = None if recipe.ray_address else cluster.start_head(recipe, hardware, logical_gpus=vllm)
        self._calls = Calls(self.cancel, f"Ray's logs are in {head.folder}" if head else "See the cluster's logs")
        if head:
            self._closing.callback(lambda: head.close(keep_logs=self._calls.needs_logs))
        self._closing.callback(self._calls.close)
        source, path, model_config = self._read_model()
        if hardware.device == "cpu":
            import_module(CPU_VARIABLES["VERL_USE_EXTERNAL_MODULES"])

        from .config import backend_config, ray_options
        from .sampling import Samplers

        config = backend_config(recipe, hardware, path, model_config)
        if longest := config.actor_rollout_ref.rollout.max_model_len:  # past it, verl would cut a reply in silence
            self.chat.context_size = longest
        variables = QUIET_VARIABLES | ({"HOME": os.path.expanduser("~")} if head else {})
        if hardware.device == "cpu":
            variables |= CPU_VARIABLES | {"OMP_NUM_THREADS": str(cpu_threads(recipe, hardware.ranks_per_node))}
        say(f"starting verl on {hardware}")
        self._closing.enter_context(cluster.connected(head or str(recipe.ray_address), ray_options(config, variables)))
        group = self._start_workers(config, source, use_gpu=vllm)
        self.samplers = Samplers(config.actor_rollout_ref, group, self._calls, self.chat.tokenizer)
        passes = "shared prompts" if self.shared else "verl's own passes"
        say(f"{recipe.model} on {hardware}, {passes}, sampled by {'vLLM' if vllm else 'rlhub'}")

    def _read_model(self) -> tuple[str, str, Any]:
        """The model's name, its path for the workers, and its config. What is wrong with it shows here, and soon."""
        recipe = self.recipe
        source = find_model(str(recipe.model), as_adapters=False)
        if base_of_adapters(source):
            raise UsageError(f"{recipe.model} holds only adapters; for verl, pass a finished run or a merged model")
        outline, tokenizer = load_outline(source, fetch=True)
        self.chat = chat_for(outline.config, outline.generation_config, tokenizer, recipe.sampling)
        if recipe.gradient_checkpointing:
            recompute_layers(outline)
        if recipe.lora:
            add_lora(outline, source, recipe.lora, recipe.seed)
        # A private Ray reaches no network. A cluster's nodes each have a cache of their own.
        path = source if recipe.ray_address else os.path.dirname(cached_file(source, "config.json"))
        return source, path, outline.config

    def _start_workers(self, config: Any, source: str, *, use_gpu: bool) -> Any:
        import ray
        from verl.single_controller.ray import RayClassWithInitArgs, RayResourcePool, RayWorkerGroup

        from .worker import LocalGroup, Worker

        hardware = self.hardware
        pool = RayResourcePool([hardware.ranks_per_node] * hardware.nodes, use_gpu=use_gpu, max_colocate_count=1)
        worker = RayClassWithInitArgs(ray.remote(Worker), config=config.actor_rollout_ref, role="actor_rollout")
        group = (RayWorkerGroup if self.recipe.ray_address else LocalGroup)(pool, worker, device_name=hardware.device)
        self.workers = group.workers
        for rank, handle in enumerate(self.workers):
            self._calls.watch(handle, f"the worker of rank {rank}")
        plain = self.recipe.model_copy(update={"env": None, "methods": {}})  # these may hold anyone's code
        starts = (handle.start.remote(plain, source, hardware.dtype) for handle in self.workers)
        self._places, (self.shared, *_) = zip(*self._calls.all(starts, cancellable=True), strict=True)
        return group

    def _on_all(self, operation: str, *arguments: Any) -> list[Any]:
        self.samplers.sleep()
        return self._calls.all(worker.run.remote(operation, *arguments) for worker in self.workers)

    def _passes(self, rows: Sequence[Row], operation: str, *arguments: Any) -> list[tuple[list[int], Any]]:
        """Deals the rows out in micro-batches, as many for every rank. Returns each share's indices and result."""
        self._check_cancel()
        if not rows:
            return []
        budget = self.recipe.micro_batch_tokens
        plans = [
            [[part[n] for n in batch] for batch in micro_batches([rows[i] for i in part], budget, shared=self.shared)]
            for part in even_parts([inputs_of(row) for row in rows], max(self._places) + 1, shared=self.shared)
        ]
        rounds: list[tuple[list[int], ...]] = list(zip_longest(*plans, fillvalue=[]))
        self.samplers.sleep()
        results = self._calls.all(
            worker.run.remote(operation, [[rows[i] for i in batches[place]] for batches in rounds], *arguments)
            for worker, place in zip(self.workers, self._places, strict=True)
        )
        # Under sequence parallelism several ranks have one place, and the same result.
        return [(sum(plan, []), results[self._places.index(place)]) for place, plan in enumerate(plans)]

    def _read(self, rows: Sequence[Row], reference: bool, entropy: bool) -> list[list[float]]:
        found: dict[int, list[float]] = {}
        for indices, values in self._passes(rows, "read", reference, entropy):
            found.update(zip(indices, values, strict=True))
        return [found[index] for index in range(len(rows))]

    def _check_cancel(self) -> None:
        if self.cancel.is_set():
            raise Interrupted
