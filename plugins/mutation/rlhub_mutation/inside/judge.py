"""Runs tests against a solution. The solution lives in a guest that never holds the tests or their expected values."""

import ast
import marshal
import random
import symtable
from collections.abc import Iterator
from functools import cached_property
from types import CodeType
from typing import Any

from . import runner
from .guests import Channel, Gone, Guests
from .inputs import Inputs
from .kills import TEST_SECONDS
from .mutants import compile_program
from .progress import PROGRAM, REPLY, Progress
from .stand_ins import Interface
from .steps import OutOfSteps, count_steps
from .subject import Subject
from .suite import Test, split
from .syntax import is_future, is_indented
from .values import decode

CALL_STEPS = 2 * 10**7


def be_a_solution(channel: Channel) -> None:
    subject = Subject(marshal.loads(channel.receive()), CALL_STEPS)
    while request := channel.receive():
        try:
            channel.send(subject.call(request))
        except OutOfSteps:
            channel.send(b"")


class Judge:
    def __init__(self, guests: Guests, progress: Progress, request: dict[str, Any]) -> None:
        self.guests, self.progress, self.request = guests, progress, request
        self.entry_point = request["entry_point"]
        progress.begin(PROGRAM)
        self.canonical = _counting(ast.parse(request["program"] or request["prelude"]))
        self.interface = Interface(self.canonical, self.entry_point)
        self.stopped: BaseException | None = None

    def hidden(self) -> None:
        """Stops at the first failure."""
        tests = split(self.request["tests"], self.interface.functions)
        inputs = Inputs(self.request["inputs"], self.entry_point) if self.request["inputs"] else None
        cases = list(inputs.cases(self.canonical)) if inputs else []
        if not tests and not cases:
            raise ValueError("the task has no hidden test that can run")

        def errors() -> Iterator[str | None]:
            yield from map(self._run, tests)
            for case in cases:
                if inputs and not inputs.accepts(case, self._call(case.request)):
                    yield f"wrong result for {self.entry_point}({repr(decode(case.request)[1])[1:-1][:200]})"

        self.progress.begin(REPLY)
        try:
            self._restart()
            error = next(filter(None, errors()), None)
        except SyntaxError as problem:
            return self.progress.finish(invalid=f"the code does not compile ({problem})"[:300])
        except (Gone, OutOfSteps) as problem:
            error = str(problem)
        if isinstance(self.stopped, OutOfSteps):
            return self.progress.finish(invalid=f"a call took more than {CALL_STEPS:,} steps")
        return self.progress.finish(error=error)

    def generated(self) -> None:
        """Counts the tests of one model-written suite that pass."""
        self.progress.begin(REPLY)
        passed = 0
        try:
            tests = split(self.request["tests"], self.interface.functions)[: self.request["max_tests"]]
            for number, test in enumerate(tests):
                if not self.progress.begin(str(number), TEST_SECONDS):
                    self._restart()
                    passed += not self._run(test)
        except (SyntaxError, ValueError, RecursionError):
            pass
        self.progress.finish(passed=passed)

    @cached_property
    def _solution(self) -> bytes:
        """A whole function stands after the prompt's imports and helpers. A bare body continues the prompt."""
        source, prelude = self.request["solution"], self.request["prelude"]
        try:
            if is_indented(source) and self.request["stub"]:
                return marshal.dumps(_counting(ast.parse(f"{self.request['stub']}\n{source}")))
            tree = ast.parse(source)
            names = symtable.symtable(source, "solution.py", "exec").get_symbols()
            if not any(name.get_name() == self.entry_point and name.is_local() for name in names):
                raise SyntaxError(f"it does not define {self.entry_point}")
            tree.body = sorted([*ast.parse(prelude).body, *tree.body], key=lambda node: not is_future(node))
            return marshal.dumps(_counting(tree))
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(error) from None

    def _restart(self) -> None:
        solution, self.stopped = self._solution, None
        self.channel = self.guests.start()
        self.channel.send(solution)

    def _call(self, request: bytes) -> bytes:
        try:
            self.channel.send(request)
            if not (outcome := self.channel.receive()):
                raise OutOfSteps
        except (Gone, OutOfSteps) as error:
            self.stopped = error  # a test may swallow it
            raise
        return outcome

    def _run(self, test: Test) -> str | None:
        helpers = Subject(self.canonical, CALL_STEPS)  # a solution's own copies of these are not to be trusted
        module = self.interface.module(
            lambda name, own: (self._call if name == self.entry_point else helpers.call)(own)
        )
        random.seed(0)
        error = runner.run(test, module, plain=False)
        if error or self.stopped:
            return f"the test at line {test.lines[0]} fails ({self.stopped or error})"
        return None


def _counting(tree: ast.Module) -> CodeType:
    count_steps(tree)
    return compile_program(tree)
