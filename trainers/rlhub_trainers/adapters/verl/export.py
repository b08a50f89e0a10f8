"""`rlhub export verl`: an environment's tasks as Parquet, and the settings that plug it into verl's own trainer."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import duckdb
import yaml

from rlhub import Environment, Task, UsageError
from rlhub.arena import Arena
from rlhub.concurrency import run_sync
from rlhub.credentials import Secrets
from rlhub.errors import excerpt
from rlhub.lock import plain
from rlhub.recipes import build_environments, load_recipe
from rlhub.runs import publish
from rlhub.settings import Recipe

from ...backends.verl.head import BOOTSTRAP_FILE, LOOPBACK_VARIABLES
from ...backends.verl.settings import passed_through
from ...mix import Mix
from ...training import DEFAULT_MODEL
from .settings import AGENT, refuse_what_verl_lacks, trainer_settings

_COLUMNS = {
    "data_source": "VARCHAR",
    "agent_name": "VARCHAR",
    "prompt": "STRUCT(role VARCHAR, content VARCHAR)[]",
    "reward_model": "STRUCT(style VARCHAR, ground_truth VARCHAR)",
    "extra_info": 'STRUCT("index" BIGINT, task VARCHAR)',
}


def export_verl(
    env: Any, *, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, **keys: Any
) -> dict[str, Any]:
    """Writes a new folder, and returns its path and the size of each split. Keyword arguments are recipe keys."""
    recipe = load_recipe(env, overrides, **keys)
    [(environment, _), *others] = build_environments(recipe)
    refuse_what_verl_lacks(recipe, single_turn=environment.single_turn)
    if others or environment.stream():
        raise UsageError("verl's own trainer takes one fixed table of tasks; use `train --backend verl`")
    folder = Path(out or f"runs/{environment.name}-verl").expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is not empty; choose a new --out")
    with Arena([environment], recipe.workers) as arena:
        mix = Mix(recipe, arena, [1])
        splits = {"train": mix.train[environment.name], "test": mix.held_out[environment.name]}
        has_success = run_sync(_try_reward(arena, environment, splits["train"]))
    if len(splits["train"]) < recipe.tasks_per_step:
        raise UsageError(f"there are only {len(splits['train'])} train tasks; lower tasks_per_step")
    sizes = {split: len(tasks) for split, tasks in splits.items()}
    ours = trainer_settings(recipe, _model_path(recipe.model or DEFAULT_MODEL), folder, sizes)
    agent = {"name": "rlhub", "_target_": f"{AGENT}.Agent", "export": _literal(str(folder / "recipe.json"))}
    own = ours | {"hydra.run.dir": str(folder)}  # for its log
    texts = {
        "recipe.json": json.dumps({"recipe": _stored(recipe), "cwd": os.getcwd(), "success": has_success}, indent=2),
        "agent.yaml": yaml.safe_dump([agent]),
        "settings.yaml": _hydra_file({key: _literal(value) for key, value in own.items()} | passed_through(recipe)),
        "train.sh": _script(ours, folder, private=not recipe.ray_address),
    }
    partial = folder.with_name(f".{folder.name}.partial")
    try:
        partial.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (partial / name).write_text(text, encoding="utf-8")
        for split, tasks in splits.items():
            _write_parquet(partial / f"{split}.parquet", tasks)
        publish(partial, folder)
    except (OSError, duckdb.IOException) as error:
        raise UsageError(f"cannot write to {folder} ({error}); choose another --out") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return {"folder": str(folder), "tasks": sizes, "device": ours["trainer.device"]}


async def _try_reward(arena: Arena, env: Environment, tasks: list[Task]) -> bool:
    """Scores a few references now, where an error is easy to read. Returns whether the reward tells of success."""
    scores = [(await arena.replay(task, [env.reference(task) or ""])).scores[0] for task in islice(tasks, 4)]
    if all(score.status == "failed" for score in scores):
        raise UsageError(f"the reward fails on the first tasks ({scores[0].feedback}); mend it")
    if any(score.credit for score in scores):
        raise UsageError(
            "verl's own trainer would drop this reward's credit by turn or span; use `train --backend verl`"
        )
    return any(score.success is not None for score in scores)


def _stored(recipe: Recipe) -> dict[str, Any]:
    """What the agent builds the environment from."""
    stored = {key: plain(getattr(recipe, key)) for key in ("env", "sampling", "workers", "max_failure_share")}
    if stored["env"] != recipe.env:
        raise UsageError("an export cannot hold Python objects; name the environment and reward as FILE.py:NAME")
    if Secrets(recipe.api_key_env).hide(stored) != stored:
        raise UsageError("an export stores no keys; have the reward read its key from an environment variable")
    return stored


def _model_path(name: str) -> str:
    path = Path(name).expanduser()
    path = path / "model" if (path / "model").is_dir() else path
    return str(path.resolve()) if path.is_dir() else name


def _write_parquet(path: Path, tasks: Iterable[Task]) -> None:
    with NamedTemporaryFile("w", suffix=".jsonl") as lines, duckdb.connect() as database:
        lines.writelines(json.dumps(_row(index, task)) + "\n" for index, task in enumerate(tasks))
        lines.flush()
        query = "FROM read_json($file, format = 'newline_delimited', columns = $columns, maximum_object_size = 1e9)"
        database.sql(query, params={"file": lines.name, "columns": _COLUMNS}).write_parquet(str(path))


def _row(index: int, task: Task) -> dict[str, Any]:
    whole = {"id": task.id, "messages": task.messages, "data": dict(task.data), "env": task.env}
    text = json.dumps(whole, default=str)
    if repr(json.loads(text)) != repr(whole):
        raise UsageError(
            f"task {excerpt(task.id)} holds data that JSON would change; use text, numbers, lists and dicts"
        )
    return {
        "data_source": task.env,
        "agent_name": "rlhub",
        "prompt": [{"role": message["role"], "content": message["content"]} for message in task.messages],
        "reward_model": {"style": "rule", "ground_truth": task.id},
        "extra_info": {"index": index, "task": text},
    }


def _literal(value: Any) -> Any:
    """Hydra would evaluate `${...}`."""
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _hydra_file(settings: Mapping[str, Any]) -> str:
    tree: dict[str, Any] = {
        "defaults": ["ppo_trainer", "_self_"],
        "hydra": {"searchpath": ["pkg://verl.trainer.config"], "output_subdir": None},
    }
    for key, value in settings.items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return yaml.safe_dump(tree, sort_keys=False)


def _script(settings: Mapping[str, Any], folder: Path, *, private: bool) -> str:
    variables = {key.rpartition(".")[2]: value for key, value in settings.items() if ".env_vars." in key}
    lines = ["#!/bin/sh", "# Runs verl's own trainer. Arguments are Hydra overrides, such as trainer.save_freq=10."]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if private:
        lines += [f"export {name}={shlex.quote(value)}" for name, value in LOOPBACK_VARIABLES.items()]
        lines += [
            'export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}"',
            "# Unless its home folder has this file, Ray asks the clouds' metadata addresses where it runs.",
            "home=$(mktemp -d) || exit",
            "trap 'rm -rf \"$home\"' EXIT INT TERM",
            f'export HOME="$home" && echo {{}} > "$HOME/{BOOTSTRAP_FILE}" || exit',
        ]
    command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-path", str(folder), "--config-name", "settings"]
    return "\n".join([*lines, f'{shlex.join(command)} "$@"', ""])
