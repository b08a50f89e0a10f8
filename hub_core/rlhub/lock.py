"""What a run's results depend on. A run resumes only while all of it is unchanged."""

import hashlib
import inspect
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import CodeType
from typing import Any

from pydantic import BaseModel

from .arena import Arena
from .hashing import digest
from .registry import KINDS, registry
from .rewards import Composite
from .scoring.calls import Function
from .settings import Recipe
from .sources import source_of
from .types import Task

# These change how a run is carried out, not what it means.
_FREE_KEYS = {
    *("workers", "threads", "device", "micro_batch_tokens", "gradient_checkpointing", "share_prompts"),
    *("checkpoint_every", "max_failure_share", "api_key_env", "base_url"),
    *("backend", "gpus", "reserve_gpus", "ray_address", "verl"),
}


def describe_run(
    recipe: Recipe,
    arena: Arena,
    weights: Sequence[float],
    tasks: Mapping[str, Iterable[Task]],
    methods: Collection[Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The recipe with every default filled in, and the lock."""
    resolved = plain(recipe)
    specs = recipe.env if isinstance(recipe.env, list) else [recipe.env]
    resolved["env"] = [
        {"name": plain(spec["name"] if isinstance(spec, dict) else spec), "label": name, "weight": weight} | plain(env)
        for spec, (name, env), weight in zip(specs, arena.environments.items(), weights, strict=True)
    ]
    settings = {key: value for key, value in resolved.items() if key not in _FREE_KEYS}
    if not methods:  # an evaluation
        settings = {key: settings[key] for key in ("model", "seed", "eval")}
    settings["sampling"] = {key: value for key, value in resolved["sampling"].items() if key != "concurrency"}
    settings["env"] = {
        spec["label"]: {key: value for key, value in spec.items() if key not in ("data", "reward", "timeout")}
        for spec in resolved["env"]
    }
    code = [*map(type, arena.environments.values()), *map(type, methods)]
    functions = [function.function for scorer in arena.scorers.values() for function in scorer.functions]
    packages = {str(getattr(thing, "__module__", "")).partition(".")[0] for thing in (*code, *functions)}
    plugins = {entry.plugin for kind in KINDS for entry in registry().entries[kind] if entry.package in packages}
    return resolved, {
        "settings": settings,
        "plugins": {plugin: version(plugin) for plugin in sorted({"rlhub", *plugins})},
        "code": {kind.__name__: _source(kind) for kind in code},
        "reward": {name: digest(_reward(scorer.reward)) for name, scorer in arena.scorers.items()},
        "data": {name: digest([digest(t.id, t.messages, dict(t.data)) for t in own]) for name, own in tasks.items()},
        "needs": {name: dict(env.lock()) for name, env in arena.environments.items()},
        "model_files": None if recipe.base_url else _model_files(Path(os.path.expanduser(recipe.model or ""))),
    }


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old != new:
        setting = path.removeprefix("settings.")
        yield f"{setting} (was {old}, now {new})" if path.startswith(("settings.", "plugins.")) else path


def plain(value: Any) -> Any:
    """JSON data, with code replaced by its name."""
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value) if isinstance(value, Path) else getattr(value, "__qualname__", type(value).__qualname__)


def _reward(reward: Function | Composite) -> Any:
    if isinstance(reward, Composite):
        return [reward.name, getattr(reward, "weights", None), [_reward(part) for part in reward.parts]]
    function = reward.function
    options: list[Any] = []
    if isinstance(function, partial):
        options += [function.args, function.keywords]
        function = function.func
    if not inspect.isroutine(function):
        options.append({name: value for name, value in vars(function).items() if not name.startswith("__")})
        function = type(function).__call__
    options += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    function = inspect.unwrap(function)
    options += [getattr(function, name, None) for name in ("__defaults__", "__kwdefaults__")]
    return [reward.name, reward.bounds, str(reward.annotations), plain(options), _source(function)]


def _source(thing: Any) -> str:
    """The whole module, since code leans on what stands beside it. In a script or notebook, only the thing itself."""
    if file := source_of(thing.__module__):
        return digest(file[1])
    return digest([_code(member.__code__, member.__globals__, set()) for member in _functions(thing)])


def _functions(thing: Any) -> list[Any]:
    members = vars(thing).values() if isinstance(thing, type) else [thing]
    return [member for member in members if hasattr(member, "__code__") and member.__module__ == "__main__"]


def _code(code: CodeType, namespace: dict[str, Any], seen: set[str]) -> Any:
    """A function's instructions, with the constants and the script's own functions that it uses."""
    used = []
    for name in code.co_names:
        if name in namespace and name not in seen:
            seen.add(name)
            own = [_code(function.__code__, namespace, seen) for function in _functions(namespace[name])]
            used.append(own or plain(namespace[name]))
    constants = [_code(item, namespace, seen) if isinstance(item, CodeType) else plain(item) for item in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants, used]


def _model_files(folder: Path) -> str | None:
    """Samples of each weights file, which is enough to tell two trainings apart without reading gigabytes."""
    if not folder.is_dir():
        return None
    hashed = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("model/*.safetensors"), *folder.glob("*.bin")]):
        with path.open("rb") as file:
            for place in range(256):
                file.seek(path.stat().st_size * place // 256)
                hashed.update(file.read(4096))
    return hashed.hexdigest()[:16]
