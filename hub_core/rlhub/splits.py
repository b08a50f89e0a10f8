"""Divides tasks into train and test by their content, so that no seed or order lets one sit in both."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from .errors import UsageError, excerpt
from .hashing import digest, seed_of
from .tables import SPLIT_NAMES
from .types import Split, Task

_LOOKAHEAD = 200


def distinct(tasks: Iterable[Task]) -> Iterator[Task]:
    """Drops exact repeats, and refuses two different tasks with one id."""
    seen: dict[str, tuple[str, str]] = {}
    for task in tasks:
        if not isinstance(task, Task):
            raise UsageError(f"the environment's `load` gave {excerpt(task)}; build each task with self.task(...)")
        content = digest(task.messages, dict(task.data)), str(task.data.get("split", ""))
        if task.id in seen and seen[task.id][1] != content[1]:  # each split's file may count from 1
            task = replace(task, id=f"{content[1]}-{task.id}")
        if task.id not in seen:
            seen[task.id] = content
            yield task
        elif seen[task.id] != content:
            raise UsageError(f"two different tasks have the id {excerpt(task.id)}; give each its own")


def select(tasks: Iterator[Task], split: Split, share: float, key: Callable[[Task], Any]) -> Iterator[Task]:
    """The tasks of a split. A task's own `split` value wins; else the hash of its key decides."""
    if split == "all":
        yield from tasks
        return

    def place(task: Task) -> float:
        return seed_of(key(task)) / 2**63

    head = list(islice(tasks, _LOOKAHEAD))
    places = sorted({place(task) for task in head if not _declared(task)})
    if len(places) > 1 and 0 < share < 1:
        share = min(max(share, places[1]), places[-1])  # even a small table gets a task on each side
    for task in chain(head, tasks):
        if (_declared(task) or ("test" if place(task) < share else "train")) == split:
            yield task


def _declared(task: Task) -> str | None:
    name = str(task.data.get("split") or "").strip().lower()
    if name and name not in SPLIT_NAMES:
        raise UsageError(f"task {excerpt(task.id)} has the split {excerpt(name)}; write train or test")
    return SPLIT_NAMES.get(name)
