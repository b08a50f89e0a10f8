"""The local backend's sampler as a verl rollout server, for machines without a GPU.

It behaves as vLLM does: it starts without weights, loses them in sleep, and gets them only from a sync.
"""

import asyncio
import os
import random
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

from rlhub import RunError
from rlhub.settings import Sampling

from ..local.loading import chat_for, load_model
from ..local.sampler import Sampler
from ..requests import Completion, Decoding, Interrupted, Request
from .sampling import GeneratesMany
from .settings import OWN_SAMPLER


class Server(GeneratesMany):
    def __init__(self, config: Any, path: str) -> None:
        self.config = config
        self.options = config.engine_kwargs[OWN_SAMPLER]
        self.model, self.tokenizer, self.shared = load_model(
            path, getattr(torch, config.dtype), self.options["share"], merge=True
        )
        self.end_ids = chat_for(self.model.config, self.model.generation_config, self.tokenizer, Sampling()).end_ids
        self.synced = dict(self.model.named_parameters())
        self.adapted = False
        self.awake = {"weights", "kv_cache"}
        self.global_steps: int | None = None
        self._waiting: dict[Decoding, list[tuple[Request, asyncio.Future[Completion]]]] = defaultdict(list)
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1)
        self._cancel = threading.Event()
        self._random = random.Random(config.seed)
        if "dummy" in config.load_format:
            self._drop_weights()
        else:
            self.synced = {}  # a base model for adapters, which stays

    async def generate(self, prompt_ids: list[int], sampling_params: dict[str, Any], **_: Any) -> TokenOutput:
        """Requests that arrive together are sampled as one batch."""
        if len(self.awake) < 2 or not all(value.numel() for value in self.synced.values()):
            raise RunError("the sampler is asleep, or has had no weights since it slept")
        get = sampling_params.get
        ends = {*get("stop_token_ids", ()), *(() if get("ignore_eos") else self.end_ids)}
        decoding = Decoding(get("temperature", 1), get("top_p", 1), frozenset(ends), tuple(get("stop", ())))
        length, seed = get("max_tokens", self.config.response_length), get("seed", self._random.getrandbits(63))
        reply: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._waiting[decoding].append((Request(tuple(prompt_ids), length, seed), reply))
        await asyncio.sleep(0)
        async with self._turn:
            if not reply.done():
                await self._sample(decoding)
        fields: dict[str, Any] = {"global_steps": self.global_steps}
        try:
            done = reply.result()
        except Interrupted:
            return TokenOutput(token_ids=[], stop_reason="aborted", extra_fields=fields)
        fields["entropy"] = done.entropy
        return TokenOutput(token_ids=done.ids, log_probs=done.logprobs, stop_reason="completed", extra_fields=fields)

    async def receive(self, weights: dict[str, np.ndarray], peft_config: dict[str, Any] | None, steps: int) -> None:
        if "weights" not in self.awake:
            raise RunError("the sampler was sent weights in its sleep")
        if peft_config and not self.adapted:
            self._add_adapters(peft_config)
        self.global_steps = steps
        for name, value in self.synced.items():
            key = f"base_model.model.{name.replace('.default', '')}" if peft_config else name
            if key not in weights:
                raise RunError(f"verl sends no weight named {key}; on a CPU, train this model with --backend local")
            with warnings.catch_warnings(action="ignore"):  # they stay in Ray's memory, which is read-only
                value.data = torch.from_numpy(weights[key]).to(value.dtype)

    async def sleep(self) -> None:
        async with self._turn:
            if self.config.free_cache_engine:
                self.awake.clear()
                self._drop_weights()

    async def wake_up(self, tags: Iterable[str] = ("weights", "kv_cache")) -> None:
        self.awake.update(tags)

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        self._cancel.set()
        async with self._turn:
            pass

    async def resume_generation(self) -> None:
        self._cancel.clear()

    async def _sample(self, decoding: Decoding) -> None:
        requests, replies = zip(*self._waiting.pop(decoding), strict=True)
        sampler = Sampler(self.model, self.tokenizer, decoding, self._cancel)
        options = {"shared": self.shared, "batch_size": self.options["batch_size"], "budget": self.options["budget"]}
        try:
            completions = await asyncio.wrap_future(self._thread.submit(sampler.sample, requests, **options))
        except Exception as error:
            for reply in replies:
                reply.set_exception(error)
        else:
            for reply, completion in zip(replies, completions, strict=True):
                reply.set_result(completion)

    def _add_adapters(self, peft_config: dict[str, Any]) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        inject_adapter_in_model(LoraConfig.from_peft_type(**peft_config), self.model).eval()
        self.synced = {name: value for name, value in self.model.named_parameters() if "lora_" in name}
        self.adapted = True

    def _drop_weights(self) -> None:
        for value in self.synced.values():
            value.data = value.new_empty(0)


class Replica(RolloutReplica):
    async def launch_servers(self) -> None:
        node = await self.workers[0].__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        self._server_address = _server_name(self.replica_rank)
        self._server_handle = (
            ray.remote(Server)
            .options(
                name=self._server_address,
                num_cpus=0,
                max_concurrency=self.max_concurrency,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            )
            .remote(self.config, self.model_config.path)
        )
        self.servers = [self._server_handle]
        await self._server_handle.resume_generation.remote()


class Sender(BaseRollout):
    """The trainer's end of a sync. Every rank helps to gather the weights, and each replica's first sends them."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.replica, self.place = divmod(int(os.environ["RANK"]), self.config.tensor_model_parallel_size)

    async def resume(self, tags: list[str]) -> None:
        await self._call("wake_up", tags)

    async def release(self) -> None:
        await self._call("sleep")

    async def update_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], peft_config: Any = None, global_steps: int = 0, **_: Any
    ) -> None:
        arrays = {name: value.detach().float().numpy() for name, value in weights}
        await self._call("receive", arrays, peft_config, global_steps)

    async def _call(self, method: str, *arguments: Any) -> None:
        if self.place == 0:
            await getattr(ray.get_actor(_server_name(self.replica)), method).remote(*arguments)


def _server_name(replica: int) -> str:
    return f"{OWN_SAMPLER}_server_{replica}"
