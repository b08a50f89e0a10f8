"""Packs token sequences into a prefix tree, so that a shared prefix is computed once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ids = Sequence[int]


@dataclass(frozen=True)
class PrefixTree:
    """One node per distinct prefix, in depth-first order."""

    tokens: NDArray[np.int64]
    positions: NDArray[np.int64]
    subtree_end: NDArray[np.int64]
    """Node j is node i or one of its ancestors exactly when j <= i < subtree_end[j]."""
    paths: list[NDArray[np.int64]]
    """The nodes of each sequence, in the order that the sequences were given."""

    @classmethod
    def of(cls, sequences: Sequence[Ids]) -> "PrefixTree":
        tokens, positions, subtree_end = np.empty((3, sum(map(len, sequences))), dtype=np.int64)
        paths = {}
        path = np.empty(0, dtype=np.int64)
        size = 0
        for index, shared in _in_tree_order(sequences):
            ids = sequences[index]
            fresh = np.arange(size, size + len(ids) - shared)
            tokens[fresh] = ids[shared:]
            positions[fresh] = np.arange(shared, len(ids))
            size += len(fresh)
            paths[index] = path = np.concatenate([path[:shared], fresh])
            subtree_end[path] = size
        ordered = [paths[index] for index in range(len(sequences))]
        return cls(tokens[:size], positions[:size], subtree_end[:size], ordered)


def shared_batches(sequences: Sequence[Ids], budget: int) -> Iterator[list[int]]:
    """Indices of sequences whose tree has at most `budget` nodes. A longer sequence goes alone."""
    batch: list[int] = []
    size = 0
    for index, shared in _in_tree_order(sequences):
        length = len(sequences[index])
        if batch and size + length - shared > budget:
            yield batch
            batch = []
        size = size + length - shared if batch else length
        batch.append(index)
    if batch:
        yield batch


def even_parts(sequences: Sequence[Ids], count: int, *, shared: bool) -> list[list[int]]:
    """Indices in `count` parts of about equal work. Sequences with a common prefix stay together."""
    costs = {index: len(sequences[index]) - common * shared for index, common in _in_tree_order(sequences)}
    total, done = sum(costs.values()), 0
    parts: list[list[int]] = [[] for _ in range(count)]
    for index, cost in costs.items():
        parts[min(int((done + cost / 2) * count / total), count - 1)].append(index)
        done += cost
    return parts


def _in_tree_order(sequences: Sequence[Ids]) -> Iterator[tuple[int, int]]:
    """Each sequence's index in sorted order, with the length that it shares with the one before."""
    order = sorted(range(len(sequences)), key=lambda index: tuple(sequences[index]))
    if order:
        yield order[0], 0
    for before, index in pairwise(order):
        length = min(len(sequences[before]), len(sequences[index]))
        differ = np.flatnonzero(np.not_equal(sequences[before][:length], sequences[index][:length]))
        yield index, int(differ[0]) if len(differ) else length
