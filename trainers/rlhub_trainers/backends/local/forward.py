"""Log-probabilities of target tokens, on the shared-prompt path or the plain one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from ...rows import Row
from .attention import TreeAttention, hidden_states
from .tree import PrefixTree, shared_batches

LOGITS_AT_ONCE = 2**26


def micro_batches(rows: Sequence[Row], budget: int, *, shared: bool) -> Iterator[list[int]]:
    """Indices of rows that cost at most `budget` tokens together. A longer row goes alone."""
    inputs = [inputs_of(row) for row in rows]
    if shared:
        yield from shared_batches(inputs, budget)
        return
    order = sorted(range(len(rows)), key=lambda index: -len(inputs[index]))
    while order:
        count = max(1, budget // len(inputs[order[0]]))
        yield order[:count]
        order = order[count:]


def token_stats(
    model: Any, rows: Sequence[Row], temperature: float, device: torch.device, *, shared: bool, entropy: bool
) -> Tensor:
    """[rows, longest target, 1 or 2]: each target's log-probability, and the entropy on request."""
    targets = torch.tensor([token for row in rows for token in row.targets], device=device)
    stats = (_shared if shared else _plain)(model, rows, targets, temperature, entropy)
    return pad_sequence(list(stats.split([len(row.targets) for row in rows])), batch_first=True)


def as_forward(module: Any, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """Runs `function` as one call of the module, whose hooks gather its weights if they are sharded."""
    own, module.forward = module.forward, function
    try:
        return module(*inputs)
    finally:
        module.forward = own


def _shared(model: Any, rows: Sequence[Row], targets: Tensor, temperature: float, entropy: bool) -> Tensor:
    tree = PrefixTree.of([inputs_of(row) for row in rows])
    attention = TreeAttention(tree, targets.device)
    nodes = np.concatenate([path[len(row.context) - 1 :] for row, path in zip(rows, tree.paths, strict=True)])
    # A node that several rows pass through is projected onto the vocabulary once.
    distinct, node_of_target = torch.as_tensor(nodes, device=targets.device).unique(return_inverse=True)
    # The gradient of index_select sums in a fixed order on a CPU; that of indexing does not.
    hidden = hidden_states(model, attention.tokens, attention.positions, attention).index_select(0, distinct)
    head = model.get_output_embeddings()
    logits_of, size = head.forward, LOGITS_AT_ONCE // model.config.vocab_size

    def project(states: Tensor, places: Tensor, wanted: Tensor) -> Tensor:
        return _from_logits(logits_of(states), places, wanted, temperature, entropy)

    def project_in_chunks(hidden: Tensor) -> Tensor:
        if len(hidden) <= size:
            return project(hidden, node_of_target, targets)
        chunk, places = node_of_target // size, node_of_target % size
        chunks = [
            checkpoint(project, states, places[chunk == n], targets[chunk == n], use_reentrant=False)
            for n, states in enumerate(hidden.split(size))
        ]
        return torch.cat(chunks).index_select(0, chunk.argsort(stable=True).argsort())

    return as_forward(head, project_in_chunks, hidden)  # ranks differ in their chunks, and must not in their calls


def _plain(model: Any, rows: Sequence[Row], targets: Tensor, temperature: float, entropy: bool) -> Tensor:
    # Padding on the right cannot reach the real tokens of a causal model, so it needs no mask.
    inputs = pad_sequence([torch.tensor(inputs_of(row)) for row in rows], batch_first=True).to(targets.device)
    skipped = min(len(row.context) for row in rows) - 1
    kept = inputs.shape[1] - skipped
    logits = model(
        input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, logits_to_keep=kept
    ).logits[:, -kept:]
    wanted = [
        own[len(row.context) - 1 - skipped :][: len(row.targets)]
        for row, own in zip(rows, logits.unbind(), strict=True)
    ]
    return _from_logits(
        torch.cat(wanted), torch.arange(len(targets), device=targets.device), targets, temperature, entropy
    )


def _from_logits(logits_NV: Tensor, places_M: Tensor, targets_M: Tensor, temperature: float, entropy: bool) -> Tensor:
    scaled = logits_NV.float() if temperature == 1 else logits_NV.float() / temperature
    logprobs = scaled.log_softmax(-1)
    chosen = logprobs.flatten().index_select(0, places_M * logprobs.shape[1] + targets_M)[:, None]
    if not entropy:
        return chosen
    return torch.cat([chosen, -(logprobs.exp() * logprobs).sum(-1, keepdim=True).index_select(0, places_M)], dim=1)


def inputs_of(row: Row) -> tuple[int, ...]:
    return (*row.context, *row.targets[:-1])
