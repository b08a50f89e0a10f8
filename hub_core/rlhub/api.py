"""Looks into an environment: its tasks, its scores for given replies, and its description."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from .arena import Arena
from .concurrency import in_order, run_sync
from .environment import Environment
from .errors import UsageError, excerpt
from .failures import FailureWatch
from .files import open_text, read_json_lines
from .lock import plain
from .options import Options, help_texts
from .recipes import build_environments, load_recipe, packaged_recipes
from .registry import Entry, registry
from .rewards import as_reward, functions_of
from .types import Group, Split, Task

_GROUPS_AT_ONCE = 512


def tasks(
    env: Any, split: Split = "all", limit: int | None = None, *, overrides: Mapping[str, Any] | None = None, **keys: Any
) -> Iterator[Task]:
    """An environment's tasks, in the data's order. Keyword arguments are recipe keys."""
    environments = build_environments(load_recipe(env, overrides, **keys))
    return islice((task for env, _ in environments for task in env.tasks(split)), limit)


def score(
    env: Any,
    replies: str | Path | Iterable[Mapping[str, Any]],
    split: Split = "all",
    *,
    each: Callable[[Group], None] | None = None,
    overrides: Mapping[str, Any] | None = None,
    **keys: Any,
) -> list[Group]:
    """Scores groups of `{"task": ID, "replies": [...]}`, given as a JSON Lines file or as mappings.

    With `each`, groups go to it one by one in place of being returned, and too many failures raise `RunError`.
    """
    recipe = load_recipe(env, overrides, **keys)
    environments = [env for env, _ in build_environments(recipe)]
    if isinstance(replies, str | Path):
        with open_text(replies) as file:
            requests = [_request(row, f"{replies}, line {n}") for n, row in read_json_lines(file, replies)]
    else:
        requests = [_request(row, f"group {n}") for n, row in enumerate(replies, 1)]
    groups: list[Group] = []
    if not requests and isinstance(replies, str | Path):
        raise UsageError(f'{replies} is empty; write a line of {{"task": ID, "replies": [TEXT, ...]}} for each group')

    async def run(arena: Arena) -> None:
        found = _find(environments, split, {task_id for task_id, _ in requests})
        for task_id, scripts in requests:
            arena.scorers[found[task_id].env].check(found[task_id])
            if arena.environments[found[task_id].env].single_turn and any(len(script) > 1 for script in scripts):
                raise UsageError(f"task {excerpt(task_id)} has one turn; give each reply as one text")
        watch = FailureWatch(arena, recipe.max_failure_share)
        async for group in in_order(lambda given: arena.replay(found[given[0]], given[1]), requests, _GROUPS_AT_ONCE):
            (each or groups.append)(group)
            await watch.note([group])
        if each:
            watch.check_all()

    with Arena(environments, recipe.workers) as arena:
        run_sync(run(arena))
    return groups


def show(name: str, *, overrides: Mapping[str, Any] | None = None, **keys: Any) -> list[dict[str, Any]]:
    """A description of each environment, reward and method of this name."""
    kinds = ("environments", "rewards", "methods")
    found = [(kind, registry().find(kind, name)) for kind in kinds if name in registry().names(kind)]
    if not found:
        raise UsageError(f"nothing is called {name!r}; {registry().cure(kinds, name)}")
    descriptions = []
    for kind, entry in found:
        description = _describe(kind, entry)
        if kind == "environments":
            description["recipes"] = list(packaged_recipes(name))
            try:
                task = next(tasks(name, overrides=overrides, **keys), None)
            except UsageError as error:
                if overrides or any(keys.values()):
                    raise
                task, description["note"] = None, str(error)
            if task:
                description |= {"columns": list(task.data), "sample": task_record(task)}
        elif kind == "rewards":
            with suppress(UsageError):  # it has a required option
                description["columns"] = [c for function in functions_of(as_reward(name)) for c in function.columns]
        descriptions.append(description)
    return descriptions


def task_record(task: Task) -> dict[str, Any]:
    return {"id": task.id, "messages": task.messages, "data": dict(task.data)}


def _describe(kind: str, entry: Entry) -> dict[str, Any]:
    thing = entry.load()
    options = list(_options(thing))
    about = inspect.cleandoc(thing.__doc__ or entry.summary)
    return {"name": entry.name, "kind": kind[:-1], "plugin": entry.plugin, "about": about, "options": options}


def _options(kind: Any, prefix: str = "") -> Iterator[dict[str, Any]]:
    if isinstance(kind, type) and issubclass(kind, Options):
        texts = help_texts(kind)
        for name, field in kind.model_fields.items():
            default = {} if field.is_required() else {"default": plain(field.get_default(call_default_factory=True))}
            inner = list(_options(field.annotation, f"{prefix}{name}."))
            yield from inner or [{"name": prefix + name, "help": texts.get(name, "")} | default]


def _request(row: Mapping[str, Any], where: str) -> tuple[str, list[list[str]]]:
    replies = row.get("replies")
    if isinstance(row.get("task"), str | int) and isinstance(replies, list | tuple):
        scripts = [[reply] if isinstance(reply, str) else reply for reply in replies]
        if all(isinstance(s, list) and s and all(isinstance(text, str) for text in s) for s in scripts):
            return str(row["task"]), scripts
    raise UsageError(f'{where} is {excerpt(row)}; write {{"task": ID, "replies": [TEXT, ...]}}')


def _find(environments: list[Environment], split: Split, ids: set[str]) -> dict[str, Task]:
    found: dict[str, Task] = {}
    for env in environments:
        for task in env.tasks(split):
            if task.id in ids and found.setdefault(task.id, task) is not task:
                raise UsageError(f"two environments have a task {excerpt(task.id)}; score them one at a time")
    if missing := ids - found.keys():
        raise UsageError(f"there is no task {excerpt(min(missing))} in the {split} split; `rlhub tasks` lists the ids")
    return found
