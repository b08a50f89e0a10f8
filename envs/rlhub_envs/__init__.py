"""What environments are built from, and the built-in `dataset` environment."""

from .actions import ListsActions

__all__ = ["ListsActions"]
