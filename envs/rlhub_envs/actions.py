"""The contract between an environment with a list of actions and a method that prunes the list."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from rlhub import Task


@runtime_checkable
class ListsActions(Protocol):
    """An environment whose prompt lists the actions that a reply may choose.

    Its `parse` returns the chosen action, spelt as `actions` spells it, and raises `rlhub.Invalid` for any other.
    """

    def actions(self, task: "Task") -> Sequence[str]:
        """The actions that this task's prompt lists, in order."""

    def restrict(self, task: "Task", actions: Sequence[str]) -> "Task":
        """The same task, with only these actions listed and allowed."""
