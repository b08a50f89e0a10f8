"""Attention over shared prompts, plugged into unmodified models through transformers' interface.

Shapes: T nodes, B replies, P prompts, H key-value heads, G query heads for each of them, D head size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from .tree import PrefixTree

IMPLEMENTATION = "rlhub_shared"

# In these, tokens meet only in softmax attention, which is told its layer's window.
# The tests compare each of them with the plain path.
SHARING_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma3_text", "olmo2", "smollm3")

Attend = Callable[[int, Tensor, Tensor, Tensor, float, int | None], Tensor]


def can_share(config: Any) -> bool:
    rope = str(getattr(config, "rope_parameters", ""))
    return (
        config.model_type in SHARING_ARCHITECTURES
        # These two rescale every position by the longest sequence in the batch.
        and "dynamic" not in rope
        and "longrope" not in rope
        and not getattr(config, "attn_logit_softcapping", None)
        and not getattr(config, "final_logit_softcapping", None)
        and not getattr(config, "use_bidirectional_attention", False)
    )


def hidden_states(model: Any, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
    """The last layer's output for a flat run of tokens, which see each other as `attend` says."""
    output = model.get_decoder()(input_ids=tokens[None], position_ids=positions[None], use_cache=False, attend=attend)
    return output.last_hidden_state[0]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, **kwargs: Any
) -> tuple[Tensor, None]:
    # Under autocast, rotary embedding leaves queries and keys in fp32.
    query_HGTD = query[0].unflatten(0, (key.shape[1], -1)).to(value.dtype)
    key_HTD = key[0].to(value.dtype)
    output_HGTD = kwargs["attend"](
        module.layer_idx, query_HGTD, key_HTD, value[0], kwargs["scaling"], kwargs.get("sliding_window")
    )
    return output_HGTD.flatten(0, 1).transpose(0, 1)[None], None


AttentionInterface.register(IMPLEMENTATION, _attention)


class TreeAttention:
    """Each node attends to its ancestors.

    In depth-first order, a block of nodes needs only itself and the ancestors of its first node.
    Working in blocks keeps the cost linear in the number of replies; one dense mask is quadratic.
    """

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        size = len(tree.tokens)
        self.block = max(128 if device.type == "cpu" else 1024, int(tree.positions.max()) // 8)
        seen = [np.flatnonzero(tree.subtree_end[: start + self.block] > start) for start in range(0, size, self.block)]
        self.key_counts = [len(nodes) for nodes in seen]
        self.keys = torch.as_tensor(np.concatenate(seen), device=device)
        self.tokens = torch.as_tensor(tree.tokens, device=device)
        self.positions = torch.as_tensor(tree.positions, device=device)
        self.subtree_end = torch.as_tensor(tree.subtree_end, device=device)
        self.masks: dict[int | None, list[Tensor]] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        if window not in self.masks:
            self.masks[window] = self._masks(window, query.dtype)
        keys, values = (part.index_select(1, self.keys)[:, None].split(self.key_counts, dim=2) for part in (key, value))
        spread = (-1, query.shape[1], -1, -1)
        blocks = zip(query.split(self.block, dim=2), keys, values, self.masks[window], strict=True)
        attend = torch.nn.functional.scaled_dot_product_attention
        return torch.cat(
            [attend(q, k.expand(spread), v.expand(spread), mask, scale=scale) for q, k, v, mask in blocks],
            dim=2,
        )

    def _masks(self, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        nodes = torch.arange(len(self.tokens), device=self.keys.device)[:, None]
        masks = []
        for queries, keys in zip(nodes.split(self.block), self.keys.split(self.key_counts), strict=True):
            visible = (keys <= queries) & (queries < self.subtree_end[keys])
            if window:
                visible &= self.positions[queries] - self.positions[keys] < window
            masks.append(torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, -torch.inf))
        return masks


class DecodeAttention:
    """One new token a reply, which attends to its prompt's single cache and to its own."""

    def __init__(self, prompt_lengths: Tensor) -> None:
        self.prompt_lengths = prompt_lengths
        self.prompt_cache: dict[int, Tensor] = {}  # per layer: [keys|values, P, H, longest prompt, D]
        self.reply_cache: dict[int, Tensor] = {}  # per layer: [keys|values, B, H, capacity, D]
        self.decoded = 0
        self.masks: dict[int | None, Tensor] = {}
        self._seat(torch.arange(len(prompt_lengths), device=prompt_lengths.device))

    def recording(self, attention: TreeAttention, tree: PrefixTree, prompts: list[int]) -> Attend:
        """`attention`, which also stores the keys and values of these prompts."""
        longest = int(self.prompt_lengths.max())
        padded = np.stack([np.pad(path, (0, longest - len(path))) for path in tree.paths])
        nodes = torch.as_tensor(padded, device=self.prompt_lengths.device)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None) -> Tensor:
            if layer not in self.prompt_cache:
                shape = (2, len(self.prompt_lengths), key.shape[0], longest, key.shape[2])
                self.prompt_cache[layer] = key.new_empty(shape)
                self.reply_cache[layer] = key.new_empty(2, len(self.prompt), key.shape[0], 0, key.shape[2])
            self.prompt_cache[layer][:, prompts] = torch.stack([key, value])[:, :, nodes].transpose(1, 2)
            return attention(layer, query, key, value, scale, window)

        return attend

    @property
    def positions(self) -> Tensor:
        return self.prompt_lengths[self.prompt] + self.decoded

    def advance(self) -> None:
        self.decoded += 1
        self.masks = {}

    def keep(self, replies: Tensor) -> None:
        """Goes on with these replies, of which one named twice forks. Drops the prompts that none needs."""
        prompts, prompt_of_reply = self.prompt[replies].unique(return_inverse=True)
        for layer in self.reply_cache:
            self.reply_cache[layer] = self.reply_cache[layer][:, replies]
            if len(prompts) < len(self.prompt_lengths):
                self.prompt_cache[layer] = self.prompt_cache[layer][:, prompts]
        self.prompt_lengths = self.prompt_lengths[prompts]
        self._seat(prompt_of_reply)

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        own_keys, own_values = self._append(layer, key, value)
        prompt_keys, prompt_values = self.prompt_cache[layer]
        query_BHGD = query.permute(2, 0, 1, 3) * scale
        scores = torch.cat([self._by_prompt(query_BHGD, prompt_keys.mT), query_BHGD @ own_keys.mT], dim=-1)
        if window not in self.masks:
            self.masks[window] = self._hidden(prompt_keys.shape[2], window)
        weights = scores.masked_fill_(self.masks[window], -torch.inf).softmax(-1, dtype=torch.float32)
        on_prompt, on_own = weights.to(value.dtype).tensor_split([prompt_keys.shape[2]], dim=-1)
        return (self._by_prompt(on_prompt, prompt_values) + on_own @ own_values).permute(1, 2, 0, 3)

    def _seat(self, prompt_of_reply: Tensor) -> None:
        """Numbers the replies of each prompt."""
        self.prompt = prompt_of_reply
        self.seat = (prompt_of_reply[:, None] == prompt_of_reply).tril(-1).sum(1)
        self.seats = int(self.seat.max()) + 1

    def _by_prompt(self, rows_BHGX: Tensor, matrices_PHXY: Tensor) -> Tensor:
        """Multiplies each reply's rows by its prompt's matrix, without copying the matrix."""
        grid = rows_BHGX.new_zeros(*matrices_PHXY.shape[:2], self.seats, *rows_BHGX.shape[2:])
        grid[self.prompt, :, self.seat] = rows_BHGX
        product = (grid.flatten(2, 3) @ matrices_PHXY).unflatten(2, (self.seats, -1))
        return product[self.prompt, :, self.seat]

    def _append(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        cache = self.reply_cache[layer]
        if self.decoded == cache.shape[3]:
            room = max(16, self.decoded // 4)
            cache = self.reply_cache[layer] = torch.nn.functional.pad(cache, (0, 0, 0, room))
        cache[:, :, :, self.decoded] = torch.stack([key, value]).transpose(1, 2)
        return cache[:, :, :, : self.decoded + 1]

    def _hidden(self, longest: int, window: int | None) -> Tensor:
        lengths = self.prompt_lengths[self.prompt, None]
        slots = torch.arange(longest + self.decoded + 1, device=lengths.device)
        hidden = (slots >= lengths) & (slots < longest)
        if window:
            key_positions = torch.where(slots < longest, slots, slots - longest + lengths)
            hidden |= self.positions[:, None] - key_positions >= window
        return hidden[:, None, None]
