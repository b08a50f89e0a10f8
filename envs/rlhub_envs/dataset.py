"""The environment for a user's own table."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from rlhub import AnswerFormat, Environment, Fenced, FreeText, Message, Tagged, Task, UsageError, read_table
from rlhub.errors import excerpt
from rlhub.rewards import as_reward, functions_of

from .rewards import Exact


class Dataset(Environment):
    """Any table with a prompt column.

    A prompt is text, or a list of chat messages. Optional columns: id, answer, system, split, and reference
    (a whole good reply). A reward can ask for any column by name. The default reward is `exact`.
    """

    prompt_column: str = "prompt"
    """The column that holds the prompt."""
    answer_column: str = "answer"
    """The column that rewards receive as `answer`."""
    system: str = ""
    """A system message for the tasks that have none."""
    format: Literal["auto", "tagged", "fenced", "free"] = "auto"
    """How the policy is told to answer. By default tagged if the reward asks for `parsed`, else free."""

    def load(self) -> Iterator[Task]:
        if not self.data:
            raise UsageError("dataset needs a table; pass --data with a file that has a prompt column")
        renamed = [self.answer_column] if self.answer_column != "answer" else []
        rows = read_table(self.data, [self.prompt_column, *renamed], ["id", "answer", "system", "reference"])
        for number, row in enumerate(rows, 1):
            if renamed:
                row["answer"] = row[self.answer_column]
            messages = self._messages(row, number)
            identity = row.pop("id", None)
            yield self.task(messages, id=identity.strip() if isinstance(identity, str) else identity, **row)

    def default_reward(self) -> Exact:
        return Exact()

    def answer_format(self) -> AnswerFormat:
        return self._format

    def reference(self, task: Task) -> str | list[str] | None:
        return str(task.data.get("reference") or "") or super().reference(task)

    @cached_property
    def _format(self) -> AnswerFormat:
        if self.format != "auto":
            return {"tagged": Tagged(), "fenced": Fenced(), "free": FreeText()}[self.format]
        parses = self.reward is None or any(function.needs_parsed for function in functions_of(as_reward(self.reward)))
        return Tagged() if parses else FreeText()

    def _messages(self, row: dict[str, Any], number: int) -> list[Message]:
        prompt = row[self.prompt_column]
        if isinstance(prompt, str) and prompt.lstrip().startswith("["):
            with suppress(ValueError, RecursionError):
                prompt = listed if _is_chat(listed := json.loads(prompt)) else prompt
        if isinstance(prompt, str | int | float) and str(prompt).strip():
            prompt = [{"role": "user", "content": str(prompt)}]
        if not _is_chat(prompt) or prompt[-1]["role"] == "assistant":
            raise UsageError(
                f"{self.data}, row {number}: the prompt is {excerpt(prompt)}; "
                "write text, or messages with a role and text content that end before the assistant's reply"
            )
        system = row.get("system") or self.system
        if system and prompt[0]["role"] != "system":
            return [{"role": "system", "content": str(system)}, *prompt]
        return prompt


def _is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(m, dict) and "role" in m and isinstance(m.get("content"), str) for m in value)
    )
