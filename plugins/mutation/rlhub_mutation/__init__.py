"""Writing code against hidden tests, and writing tests against mutants."""

from typing import TYPE_CHECKING

from rlhub._lazy import exports

if TYPE_CHECKING:
    from .matrix import KillMatrix as KillMatrix, kill_matrix as kill_matrix
    from .reranking import rerank as rerank

__getattr__, __all__ = exports(__name__, {"matrix": ["KillMatrix", "kill_matrix"], "reranking": ["rerank"]})
