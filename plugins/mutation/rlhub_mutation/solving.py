"""The policy writes a function, and hidden tests judge it."""

from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import Field

from rlhub import Baseline, Episode, Invalid, Reward, Score, Task, UsageError, bounded
from rlhub_envs.sandbox import Sandbox

from .jobs import JUDGE, complete
from .problems import CodeEnvironment


class HiddenTests(Reward):
    """1 if the code passes every hidden test, else 0. Code that does not compile, or never ends, is invalid."""

    sandbox: Sandbox = Field(default_factory=Sandbox)
    """Where code runs, and its limits."""

    @bounded(0, 1)
    def __call__(self, parsed: str, task: Task) -> Score:
        found = judge(self.sandbox, task, parsed)
        if "invalid" in found:
            raise Invalid(found["invalid"])
        return Score(not found["error"], feedback=found["error"])


def judge(sandbox: Sandbox, task: Task, solution: str, **instead: Any) -> dict[str, Any]:
    request = {name: task.data[name] for name in ("entry_point", "program", "prelude", "stub", "tests", "inputs")}
    return complete(sandbox, JUDGE, request | {"solution": solution} | instead)


class Code(CodeEnvironment):
    """Write a Python function; hidden tests judge it.

    Without --data, the functions are built in. --data takes HumanEval, HumanEval+ or MBPP+, a table with their columns,
    or Python files in which top-level asserts test a function.
    """

    sandbox: Sandbox = Field(default_factory=Sandbox)
    """Where code runs, and its limits."""

    def load(self) -> Iterator[Task]:
        empty = True
        for problem in self.problems():
            if problem.tests or problem.inputs:
                empty = False
                ask = "Complete this Python function" if problem.is_code else "Write a Python function called {name}"
                prompt = f"{ask.format(name=problem.entry_point)}.\n\n{problem.shown()}"
                stub = problem.statement.rstrip() if problem.is_code else ""
                yield self.task_of(problem, prompt, prelude=problem.prelude, stub=stub, tests=problem.tests)
            elif not problem.from_python:
                raise UsageError(f"{problem.id or problem.entry_point} has no hidden tests; give it a test column")
        if empty:
            raise UsageError(f"no function in {self.data} has hidden tests; write top-level asserts below each")

    def default_reward(self) -> HiddenTests:
        return HiddenTests(sandbox=self.sandbox)

    def reference(self, task: Task) -> str | None:
        return self.answer.wrap(task.data["program"]) if task.data["program"] else None

    def baselines(self) -> Mapping[str, Baseline]:
        def returning(value: str) -> Baseline:
            def reply(episode: Episode) -> list[str]:
                return [self.answer.wrap(f"def {episode.task.data['entry_point']}(*given):\n    return {value}")]

            return reply

        return {"returns 0": returning("0"), "returns its argument": returning("given[0]")}

    def lock(self) -> dict[str, str]:
        return {"python": self.sandbox.python(JUDGE)}
