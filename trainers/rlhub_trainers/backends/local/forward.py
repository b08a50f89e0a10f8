"""Log-probabilities of target tokens, on the shared-prompt path or the plain one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from ...rows import Row
from .attention import TreeAttention, hidden_states
from .tree import PrefixTree, shared_batches

_LOGITS_AT_ONCE = 2**26


def micro_batches(rows: Sequence[Row], budget: int, *, shared: bool) -> Iterator[list[int]]:
    """Indices of rows that cost at most `budget` tokens together. A longer row goes alone."""
    inputs = [_inputs(row) for row in rows]
    if shared:
        yield from shared_batches(inputs, budget)
        return
    order = sorted(range(len(rows)), key=lambda index: -len(inputs[index]))
    while order:
        count = max(1, budget // len(inputs[order[0]]))
        yield order[:count]
        order = order[count:]


def token_stats(model: Any, rows: Sequence[Row], temperature: float, *, shared: bool, entropy: bool) -> Tensor:
    """[rows, longest target, 1 or 2]: each target's log-probability, and the entropy on request."""
    targets = torch.tensor([token for row in rows for token in row.targets], device=model.device)
    stats = (_shared if shared else _plain)(model, rows, targets, temperature, entropy)
    return pad_sequence(list(stats.split([len(row.targets) for row in rows])), batch_first=True)


def _shared(model: Any, rows: Sequence[Row], targets: Tensor, temperature: float, entropy: bool) -> Tensor:
    tree = PrefixTree.of([_inputs(row) for row in rows])
    attention = TreeAttention(tree, model.device)
    nodes = np.concatenate([path[len(row.context) - 1 :] for row, path in zip(rows, tree.paths, strict=True)])
    hidden = hidden_states(model, attention.tokens, attention.positions, attention)
    # The gradient of index_select sums in a fixed order on a CPU; that of hidden[nodes] does not.
    hidden = hidden.index_select(0, torch.as_tensor(nodes, device=model.device))
    head = model.get_output_embeddings()

    def project(states: Tensor, wanted: Tensor) -> Tensor:
        return _from_logits(head(states), wanted, temperature, entropy)

    size = _LOGITS_AT_ONCE // model.config.vocab_size
    if len(targets) <= size:
        return project(hidden, targets)
    chunks = zip(hidden.split(size), targets.split(size), strict=True)
    return torch.cat([checkpoint(project, *chunk, use_reentrant=False) for chunk in chunks])


def _plain(model: Any, rows: Sequence[Row], targets: Tensor, temperature: float, entropy: bool) -> Tensor:
    # Padding on the right cannot reach the real tokens of a causal model, so it needs no mask.
    inputs = pad_sequence([torch.tensor(_inputs(row)) for row in rows], batch_first=True).to(model.device)
    skipped = min(len(row.context) for row in rows) - 1
    kept = inputs.shape[1] - skipped
    logits = model(
        input_ids=inputs, attention_mask=torch.ones_like(inputs), use_cache=False, logits_to_keep=kept
    ).logits[:, -kept:]
    wanted = [
        own[len(row.context) - 1 - skipped :][: len(row.targets)]
        for row, own in zip(rows, logits.unbind(), strict=True)
    ]
    return _from_logits(torch.cat(wanted), targets, temperature, entropy)


def _from_logits(logits_NV: Tensor, targets_N: Tensor, temperature: float, entropy: bool) -> Tensor:
    scaled = logits_NV.float() if temperature == 1 else logits_NV.float() / temperature
    logprobs = scaled.log_softmax(-1)
    chosen = logprobs.gather(1, targets_N[:, None])
    if not entropy:
        return chosen
    return torch.cat([chosen, -(logprobs.exp() * logprobs).sum(-1, keepdim=True)], dim=1)


def _inputs(row: Row) -> tuple[int, ...]:
    return (*row.context, *row.targets[:-1])
