"""verl's rollout servers as one sampler. They share each device with the trainer, so the two take turns."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Any

from verl.workers.rollout.replica import TokenOutput, get_rollout_replica_class

from ..requests import Completion, Decoding, Diverged, Interrupted, Request, WorkerLost
from .calls import Calls, Watched


class GeneratesMany(Watched):
    """For a rollout server: one Ray call for a whole batch."""

    generate: Any

    async def generate_many(self, calls: list[dict[str, Any]]) -> list[TokenOutput]:
        return await asyncio.gather(*(self.generate(**call) for call in calls))


class Samplers:
    def __init__(self, config: Any, group: Any, calls: Calls, tokenizer: Any) -> None:
        self._calls, self._workers, self._tokenizer = calls, group.workers, tokenizer
        rollout = config.rollout
        vllm = rollout.name == "vllm"
        kind = resolve_name(f"{__package__}.vllm_server:Replica") if vllm else get_rollout_replica_class(rollout.name)
        count = group.world_size // (rollout.tensor_model_parallel_size * rollout.data_parallel_size)
        self.replicas = [kind(number, rollout, config.model, rollout.n_gpus_per_node) for number in range(count)]
        calls.all((replica.init_hybrid(group) for replica in self.replicas), cancellable=True)
        for number, replica in enumerate(self.replicas):
            calls.watch(replica.server_handle, f"sampler {number}")
        self._syncs = self._requests = 0
        self._awake = True
        self._holding: str | None = None
        self.sleep()  # they start with dummy weights

    def sleep(self) -> None:
        """Frees the devices for the trainer. The samplers lose their weights."""
        if self._awake:
            self._calls.all(replica.sleep() for replica in self.replicas)
            self._awake, self._holding = False, None

    def sample(self, requests: Sequence[Request], decoding: Decoding, reference: bool) -> list[Completion]:
        self._wake("reference" if reference else "policy")
        shares = _deal(requests, len(self.replicas))
        first, self._requests = self._requests, self._requests + len(requests)
        batches = (
            replica.server_handle.generate_many.remote(
                [generate_arguments(str(first + index), requests[index], decoding) for index in share]
            )
            for replica, share in zip(self.replicas, shares, strict=True)
        )
        try:
            answers = self._calls.all(batches, cancellable=True)
        except Interrupted:
            self._calls.all(replica.abort_all_requests(reject_request=True) for replica in self.replicas)
            self._calls.all(replica.resume_generation() for replica in self.replicas)
            raise
        outputs = {i: output for pair in zip(shares, answers, strict=True) for i, output in zip(*pair, strict=True)}
        return [completion_of(outputs[i], request, decoding, self._tokenizer) for i, request in enumerate(requests)]

    def _wake(self, weights: str) -> None:
        """Only a sync wakes them, and it expects them asleep."""
        if self._holding == weights:
            return
        self.sleep()
        self._syncs += 1
        if weights == "reference":
            self._calls.all(worker.swap_reference.remote() for worker in self._workers)
        self._calls.all(worker.update_weights.remote(global_steps=self._syncs) for worker in self._workers)
        if weights == "reference":
            self._calls.all(worker.swap_reference.remote() for worker in self._workers)
        self._awake, self._holding = True, weights


def generate_arguments(name: str, request: Request, decoding: Decoding) -> dict[str, Any]:
    """For a rollout server's `generate`. The parameters are those of vLLM's `SamplingParams`."""
    parameters = {
        "temperature": decoding.temperature,
        "top_p": decoding.top_p,
        "top_k": 0,
        "repetition_penalty": 1.0,
        "max_tokens": request.max_tokens,
        "seed": request.seed % 2**63,
        "logprobs": True,
        "ignore_eos": True,  # so that only the ids below end a reply
        "stop_token_ids": sorted(decoding.end_ids),
        "stop": list(decoding.stop_texts),
        "detokenize": bool(decoding.stop_texts),
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }
    return {"request_id": name, "prompt_ids": list(request.prompt), "sampling_params": parameters}


def completion_of(output: TokenOutput, request: Request, decoding: Decoding, tokenizer: Any) -> Completion:
    if output.stop_reason != "completed" or not output.token_ids:
        raise WorkerLost(f"the sampler gave up a reply ({output.stop_reason}); see Ray's logs")
    if any(map(math.isnan, output.log_probs)):
        raise Diverged
    # verl calls a reply completed both when it stops and when it reaches the limit.
    cut = len(output.token_ids) >= request.max_tokens and not decoding.stops(output.token_ids, tokenizer)
    return Completion(
        output.token_ids, output.log_probs, "length" if cut else "stop", output.extra_fields.get("entropy")
    )


def _deal(requests: Sequence[Request], count: int) -> list[list[int]]:
    """Indices for each sampler. The replies to one prompt stay together, for its cache, unless a sampler would idle."""
    by_prompt = defaultdict(list)
    for index, request in enumerate(requests):
        by_prompt[request.prompt].append(index)
    size = math.ceil(len(requests) / count)
    shares: list[list[int]] = [[] for _ in range(count)]
    for indices in by_prompt.values():
        for start in range(0, len(indices), size):
            min(shares, key=len).extend(indices[start : start + size])
    return shares
