"""What both environments are made of: a function, its statement, and what is known of its right behaviour."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from rlhub import Environment, Fenced, Task

ANSWER = Fenced("python")


@dataclass
class Problem:
    id: str | None
    entry_point: str
    statement: str
    """Python that ends in the function's signature and docstring, or else plain words."""
    program: str = ""
    """A right solution, whole."""
    prelude: str = ""
    """The imports and helpers that the statement offers."""
    is_code: bool = True
    tests: str = ""
    inputs: str = ""
    """EvalPlus's, packed."""
    asserts: list[str] = field(default_factory=list)
    """True one-line tests."""
    split: str | None = None
    from_python: bool = False

    def shown(self) -> str:
        return ANSWER.wrap(self.statement.strip()) if self.is_code else self.statement.strip()


def plain_asserts(nodes: list[ast.stmt], entry_point: str, alias: str | None = None) -> list[str]:
    """Those that name nothing but the function, which may go by `alias`."""
    found = []
    for node in nodes:
        names = [part for part in ast.walk(node) if isinstance(part, ast.Name)] if isinstance(node, ast.Assert) else []
        calls = [name for name in names if name.id in (entry_point, alias)]
        if len(calls) == 1 and {name.id for name in names} <= {calls[0].id, "abs", "set", "float"}:
            calls[0].id = entry_point
            found.append(f"assert {ast.unparse(node.test)}")  # type: ignore[attr-defined]
    return list(dict.fromkeys(found))


class CodeEnvironment(Environment):
    answer = ANSWER

    timeout: float = Field(300.0, gt=0, le=86_400)
    """Seconds on the clock for one reply. The sandbox's own limits come long before."""

    def problems(self) -> Iterator[Problem]:
        from .folders import python_files, read_python
        from .tables import read_problems

        path = Path(self.data).expanduser() if self.data else Path(__file__).with_name("builtin")
        files = python_files(path)
        return read_python(path, files) if files else read_problems(str(self.data))

    def task_of(self, problem: Problem, prompt: str, **more: object) -> Task:
        data = {name: getattr(problem, name) for name in ("entry_point", "program", "statement", "inputs", "split")}
        return self.task(prompt, id=problem.id, **{name: own for name, own in data.items() if own is not None}, **more)

    def split_key(self, task: Task) -> str:
        """The same in both environments, so that a function held out in one is held out in the other."""
        return " ".join(task.data["statement"].split())
