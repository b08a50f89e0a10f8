"""Samples replies, on the shared-prompt path or through the model's own `generate`."""

import math
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from ..requests import Completion, Decoding, Diverged, Interrupted, Request
from .attention import DecodeAttention, TreeAttention, hidden_states
from .tree import PrefixTree, shared_batches


class _Reply:
    def __init__(self, request: Request) -> None:
        self.request = request
        # A generator of its own keeps a reply independent of what else is in the batch.
        self.random = random.Random(request.seed)
        self.ids: list[int] = []
        self.logprobs: list[float] = []
        self.entropy = 0.0
        self.finish: Any = None

    def add(self, token: int, logprob: float, entropy: float, stops: Callable[[Sequence[int]], bool]) -> None:
        self.ids.append(token)
        self.logprobs.append(logprob)
        self.entropy += entropy
        if stops(self.ids):
            self.finish = "stop"
        elif len(self.ids) >= self.request.max_tokens:
            self.finish = "length"


class Sampler:
    def __init__(self, model: Any, tokenizer: Any, decoding: Decoding, cancel: threading.Event) -> None:
        self.model = model
        self.decoding = decoding
        self.stops = partial(decoding.stops, tokenizer=tokenizer)
        self.cancel = cancel

    @torch.no_grad()
    def sample(self, requests: Sequence[Request], *, shared: bool, batch_size: int, budget: int) -> list[Completion]:
        replies = [_Reply(request) for request in requests]
        lanes: dict[int, list[_Reply]] = defaultdict(list)
        for reply in replies:
            # The plain path batches only prompts of one length: padding would leak into a recurrent state.
            lanes[0 if shared else len(reply.request.prompt)].append(reply)
        for lane in lanes.values():
            for start in range(0, len(lane), batch_size):
                if shared:
                    self._shared(lane[start : start + batch_size], budget)
                else:
                    self._plain(lane[start : start + batch_size])
        return [Completion(r.ids, r.logprobs, r.finish, r.entropy / len(r.ids)) for r in replies]

    def _shared(self, replies: list[_Reply], budget: int) -> None:
        """Replies that are the same so far form one branch, and pass through the model as one."""
        device = self.model.device
        by_prompt = defaultdict(list)
        for reply in replies:
            by_prompt[reply.request.prompt].append(reply)
        prompts, branches = list(by_prompt), list(by_prompt.values())
        cache = DecodeAttention(torch.tensor([len(prompt) for prompt in prompts], device=device))
        last: dict[int, Tensor] = {}
        for batch in shared_batches(prompts, budget):
            self._check_cancel()
            tree = PrefixTree.of([prompts[number] for number in batch])
            attention = TreeAttention(tree, device)
            attend = cache.recording(attention, tree, batch)
            hidden = hidden_states(self.model, attention.tokens, attention.positions, attend)
            last.update(zip(batch, hidden[[int(path[-1]) for path in tree.paths]], strict=True))
        hidden = torch.stack([last[number] for number in range(len(prompts))])
        while True:
            self._extend(branches, self.model.get_output_embeddings()(hidden))
            forks = defaultdict(list)
            for parent, branch in enumerate(branches):
                for reply in branch:
                    if reply.finish is None:
                        forks[parent, reply.ids[-1]].append(reply)
            if not forks:
                return
            parents, tokens = zip(*forks, strict=True)
            if parents != tuple(range(len(branches))):
                cache.keep(torch.tensor(parents, device=device))
            branches = list(forks.values())
            hidden = hidden_states(self.model, torch.tensor(tokens, device=device), cache.positions, cache)
            cache.advance()

    def _plain(self, replies: list[_Reply]) -> None:
        prompts = torch.tensor([reply.request.prompt for reply in replies], device=self.model.device)

        def force_choice(_: Tensor, logits: Tensor) -> Tensor:
            self._extend([[reply] for reply in replies], logits)
            chosen = torch.tensor([reply.ids[-1:] for reply in replies], device=logits.device)
            return torch.full_like(logits, -torch.inf).scatter_(1, chosen, 0.0)

        def finished(*_: Any, **__: Any) -> Tensor:
            return torch.tensor([reply.finish is not None for reply in replies], device=prompts.device)

        # `generate` fills unset options from the model's own config: top-k, repetition penalty and so on.
        own_config, self.model.generation_config = self.model.generation_config, GenerationConfig()
        try:
            self.model.generate(
                input_ids=prompts,
                attention_mask=torch.ones_like(prompts),
                max_new_tokens=max(reply.request.max_tokens for reply in replies),
                use_cache=True,
                logits_processor=LogitsProcessorList([force_choice]),
                stopping_criteria=StoppingCriteriaList([finished]),
            )
        finally:
            self.model.generation_config = own_config

    def _extend(self, branches: list[list[_Reply]], logits_BV: Tensor) -> None:
        """Draws each reply's next token from its branch's logits, and records it."""
        self._check_cancel()
        temperature, top_p = self.decoding.temperature, self.decoding.top_p
        logprobs = (logits_BV.float() / (temperature or 1.0)).log_softmax(-1)
        if top_p < 1:
            logprobs = _nucleus(logprobs, top_p)
        probabilities = logprobs.exp()
        entropies = (-torch.linalg.vecdot(probabilities, logprobs.clamp(min=-1e4))).tolist()
        if any(map(math.isnan, entropies)):
            raise Diverged
        widest = max(map(len, branches))
        if temperature:
            # Summed in fp32, the rare tokens of a large vocabulary would round to nothing.
            cumulative = probabilities.cumsum(-1, dtype=torch.float64)
            draws = [[1 - reply.random.random() for reply in own] + [1.0] * (widest - len(own)) for own in branches]
            tokens = torch.searchsorted(cumulative, cumulative.new_tensor(draws) * cumulative[:, -1:])
        else:
            tokens = logprobs.argmax(-1, keepdim=True).expand(-1, widest)
        drawn = zip(branches, tokens.tolist(), logprobs.gather(1, tokens).tolist(), entropies, strict=True)
        for branch, own_tokens, own_logprobs, entropy in drawn:
            for reply, token, logprob in zip(branch, own_tokens, own_logprobs, strict=False):
                if reply.finish is None:
                    reply.add(token, logprob, entropy, self.stops)

    def _check_cancel(self) -> None:
        if self.cancel.is_set():
            raise Interrupted


def _nucleus(logprobs: Tensor, top_p: float) -> Tensor:
    ranked, order = logprobs.exp().sort(-1, descending=True)
    beyond = ranked.cumsum(-1) - ranked >= top_p
    return logprobs.masked_fill(beyond.scatter(1, order, beyond), -torch.inf).log_softmax(-1)
