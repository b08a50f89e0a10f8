"""The run folder: its lock, its logs and its summary."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, is_dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import IO, Any, Self

from .credentials import Secrets
from .errors import UsageError
from .lock import differences
from .types import Episode, Group, Score, Span, Task, Turn

FORMAT = 1
LOGS = ("episodes.jsonl", "metrics.jsonl")


def to_json(value: Any, **style: Any) -> str:
    return json.dumps(value, default=_jsonable, **style)


def write_atomically(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    publish(partial, path)


def publish(partial: Path, final: Path) -> None:
    """Renames a file or folder into place once it is safely on disk."""
    for path in [*partial.rglob("*"), partial]:
        _sync(path)
    partial.replace(final)
    _sync(final.parent)


class RunFolder:
    """Opens a new run, or an existing one with the same lock. Use it in a `with` block."""

    def __init__(self, out: str | Path | None, kind: str, recipe: dict[str, Any], lock: dict[str, Any]) -> None:
        label = re.sub(r"[^\w.-]", "_", recipe["env"][0]["label"])
        self.path = Path(os.path.expanduser(out or f"runs/{label}-{kind}-{datetime.now():%Y%m%d-%H%M%S}"))
        self._secrets = Secrets(recipe["api_key_env"])
        header = self._secrets.hide({"format": FORMAT, "kind": kind, "recipe": recipe, "lock": lock})
        try:
            self._is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self._claim = os.open(self.path, os.O_RDONLY)
            try:
                self._open(json.loads(self._text(header)))
            except BaseException:
                os.close(self._claim)
                raise
        except BlockingIOError:
            raise UsageError(f"another process is using {self.path}; wait for it, or choose another --out") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path} ({error.strerror}); choose another --out") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        for log in self._logs.values():
            log.close()
        if isinstance(error, UsageError) and self._is_new and not self._has_results():
            shutil.rmtree(self.path)
        os.close(self._claim)

    def finished(self) -> dict[str, Any] | None:
        """The summary, if the run came to its end."""
        path = self.path / "summary.json"
        summary = json.loads(path.read_bytes()) if path.exists() else {}
        return summary if summary.get("status") == "finished" else None

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        self.sync()
        text = self._text({**summary, "folder": str(self.path)}, indent=2)
        write_atomically(self.path / "summary.json", text + "\n")
        return json.loads(text)

    def log_metrics(self, metrics: Mapping[str, Any]) -> None:
        self._log("metrics.jsonl", [metrics])

    def log_groups(self, numbered: Iterable[tuple[Group, int]], phase: str, step: int = 0) -> None:
        self._log("episodes.jsonl", _records(numbered, phase, step))

    def replace_groups(self, numbered: Iterable[tuple[Group, int]], phase: str) -> None:
        partial = self.path / ".episodes.jsonl.partial"
        with partial.open("w", encoding="utf-8") as file:
            file.writelines(self._text(record) + "\n" for record in _records(numbered, phase, 0))
        self._logs["episodes.jsonl"].close()
        publish(partial, self.path / "episodes.jsonl")
        self._logs["episodes.jsonl"] = (self.path / "episodes.jsonl").open("ab")

    def stored_groups(self, tasks: Mapping[tuple[str, str], Task]) -> Iterator[tuple[Group, int]]:
        """Each whole group in the log, with the offset of its end. A kill can leave half of one after them."""
        records: list[dict[str, Any]] = []
        end = 0
        with (self.path / "episodes.jsonl").open("rb") as log:
            for line in log:
                try:
                    record = json.loads(line if line.endswith(b"\n") else b"")
                except ValueError:
                    return
                end += len(line)
                records.append(record)
                if len(records) == record["size"]:
                    task = tasks[record["env"], record["task"]]
                    episodes = [_episode(task, each) for each in records]
                    yield Group(task, episodes, [_score(each["score"]) for each in records], record["too_long"]), end
                    records = []

    def sync(self) -> None:
        for log in self._logs.values():
            os.fsync(log.fileno())

    def sizes(self) -> dict[str, int]:
        return {name: os.fstat(log.fileno()).st_size for name, log in self._logs.items()}

    def rewind(self, sizes: Mapping[str, int]) -> None:
        for name, log in self._logs.items():
            log.truncate(min(sizes.get(name, 0), os.fstat(log.fileno()).st_size))

    def _open(self, header: dict[str, Any]) -> None:
        fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path = self.path / "run.json"
        if path.exists():
            try:
                old = json.loads(path.read_bytes())
                version, kind, lock = old["format"], old["kind"], old["lock"]
            except (ValueError, KeyError, TypeError):
                raise UsageError(f"{path} is damaged or is not rlhub's; choose another --out") from None
            if version > FORMAT:
                raise UsageError(f"{self.path} has run format {version}; upgrade rlhub to open it")
            changed = list(differences(lock, header["lock"])) if kind == header["kind"] else [f"command (was {kind})"]
            if changed and self._has_results():
                raise UsageError(
                    f"{self.path} holds a run with another {', '.join(changed[:5])}; "
                    "restore that to resume, or choose another --out"
                )
        elif any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise UsageError(f"{self.path} holds other files and no run; choose a new or empty --out")
        if not self.finished():
            write_atomically(path, json.dumps(header, indent=2) + "\n")
        self._logs: dict[str, IO[bytes]] = {name: (self.path / name).open("ab") for name in LOGS}

    def _has_results(self) -> bool:
        logged = any((self.path / name).exists() and (self.path / name).stat().st_size for name in LOGS)
        return logged or any(self.path.glob("checkpoints/*")) or self.finished() is not None

    def _log(self, name: str, records: Iterable[Any]) -> None:
        self._logs[name].write("".join(self._text(record) + "\n" for record in records).encode())
        self._logs[name].flush()

    def _text(self, value: Any, **style: Any) -> str:
        return self._secrets.scrub(to_json(value, **style))


def _jsonable(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _records(numbered: Iterable[tuple[Group, int]], phase: str, step: int) -> Iterator[dict[str, Any]]:
    for group, number in numbered:
        task = group.task
        shared = {"phase": phase, "step": step, "env": task.env, "task": task.id, "data": dict(task.data)}
        shared |= {"group": number, "size": len(group.episodes), "too_long": group.too_long, "aided": group.aided}
        for episode, score in zip(group.episodes, group.scores, strict=True):
            turns = [
                {key: value for key, value in vars(turn).items() if value is not None and key != "context_ids"}
                for turn in episode.turns
            ]
            played = {"seed": episode.seed, "turns": turns, "state": episode.state, "verdict": episode.verdict}
            yield {**shared, **played, "score": vars(score)}


def _episode(task: Task, record: dict[str, Any]) -> Episode:
    verdict = record["verdict"] and _score(record["verdict"])
    return Episode(task, [Turn(**turn) for turn in record["turns"]], record["seed"], record["state"], verdict)


def _score(record: dict[str, Any]) -> Score:
    credit = record["credit"] and [Span(**item) if isinstance(item, dict) else item for item in record["credit"]]
    return replace(Score(**record), credit=credit)
