"""Splits a suite into tests, each with the statements that it needs: pytest style, unittest style or bare asserts."""

import __future__

import ast
from collections.abc import Collection, Iterable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from .steps import count_steps, place_of
from .syntax import called, first_line, is_fixture, is_main_guard
from .vocabulary import ASSERTS, UNARY_ASSERTS

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Statement:
    def __init__(self, node: ast.stmt) -> None:
        self.node = node
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.checks = False
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                (self.reads if isinstance(part.ctx, ast.Load) else self.writes).add(part.id)
                self.checks |= part.id in ("raises", "AssertionError")
            elif isinstance(part, ast.Attribute):
                self.reads.add(part.attr)  # as in solution.function
                self.checks |= part.attr == "raises"
            elif isinstance(part, ast.Assert):
                self.checks, part.msg = True, None
            elif isinstance(part, ast.Call) and (method := getattr(part.func, "attr", "")) in ASSERTS:
                _drop_message(part, method)
        self.name = node.name if isinstance(node, _DEFINITIONS) else ""
        self.uses_program = False

    @cached_property
    def code(self) -> CodeType:
        count_steps(self.node)
        flags = __future__.annotations.compiler_flag
        return compile(ast.Module([self.node], []), "tests.py", "exec", flags, dont_inherit=True)


@dataclass
class Test:
    lines: tuple[int, int]
    """The first and the last, from 1."""
    statements: list[Statement]
    """To run in order, in a fresh namespace."""
    target: tuple[str, ...] = ()
    """Then this function, or this class and method. Nothing for a bare assert."""


def split(source: str, functions: Collection[str]) -> list[Test]:
    """Raises SyntaxError. `functions` are the program's."""
    tree = ast.parse(source)
    guarded = [node for node in tree.body if is_main_guard(node)]
    tests = _tests([node for node in tree.body if node not in guarded], functions)
    return tests or _tests([own for node in tree.body for own in (node.body if node in guarded else [node])], functions)


def _tests(nodes: list[ast.stmt], functions: Collection[str]) -> list[Test]:
    calls = [part for node in nodes if not isinstance(node, _DEFINITIONS) for part in _calls_in(node)]
    with_arguments = {called(call) for call in calls if call.args}  # helpers, whatever their names
    no_tests = with_arguments.union(functions)
    candidates = [node for node in nodes if not (isinstance(node, ast.FunctionDef) and node.name in no_tests)]
    targets = {node: found for node in candidates if (found := _tests_in(node))}
    statements = _without_runners([Statement(node) for node in nodes if node not in targets], targets, functions)
    helpers = {own.name for own in statements if own.checks and own.name}
    tainted = set(functions)
    for own in statements:
        if not own.name:
            own.checks |= not helpers.isdisjoint(own.reads)
            if not own.checks and not tainted.isdisjoint(own.reads):
                own.uses_program = True
                tainted |= own.writes
    tests = []
    support: list[Statement] = []
    for own in statements:
        if own.checks and not own.name:
            tests.append(Test(_lines(own.node), [*_needed(support, own, functions), own]))
        else:
            support.append(own)
    for node, members in targets.items():
        for member in members:
            own = Statement(_with_only(node, member, members))
            path = (own.name,) if member is node else (own.name, member.name)
            before = [other for other in support if other.node.lineno < node.lineno]
            bases = [
                Statement(_with_only(other, None, rest)) for other, rest in targets.items() if _is_base(other, node)
            ]
            kept = _needed([*before, *bases, own, *support[len(before) :]], own, functions)
            tests.append(Test(_lines(member), kept, path))
    return sorted(tests, key=lambda test: test.lines)


def _tests_in(node: ast.stmt) -> list[ast.FunctionDef]:
    members = node.body if isinstance(node, ast.ClassDef) else [node]
    return [
        own for own in members if isinstance(own, ast.FunctionDef) and own.name[:4] == "test" and not is_fixture(own)
    ]


def _with_only(node: Any, test: ast.stmt | None, tests: Collection[ast.stmt]) -> ast.stmt:
    """No test can spoil another, and two of one name both run."""
    if isinstance(node, ast.ClassDef):
        node = copy(node)
        kept = [member for member in node.body if member is test or member not in tests]
        node.body = kept or [ast.Pass(**place_of(node))]
    return node


def _is_base(node: Any, of: ast.stmt) -> bool:
    return isinstance(of, ast.ClassDef) and node.lineno < of.lineno and node.name in map(called, of.bases)


def _without_runners(statements: list[Statement], tests: Iterable[Any], functions: Collection[str]) -> list[Statement]:
    """Leaves out what only starts tests, such as `unittest.main()` or a loop over them."""
    starters = ({node.name for node in tests} | {"TextTestRunner", "main"}).difference(functions)
    kept = []
    for own in statements:
        binds = {own.name} if own.name else own.writes
        if (own.reads - own.writes) & starters and (own.name or not own.checks):
            starters |= binds
        elif not (isinstance(own.node, ast.Expr) and called(own.node.value).startswith("sys.path.")):
            starters -= binds
            kept.append(own)
    return kept


def _needed(support: list[Statement], test: Statement, functions: Collection[str]) -> list[Statement]:
    """Leaves out other tests' calls of the program."""
    wanted = test.reads.difference(functions)
    kept = []
    for own in reversed(support):
        if own.uses_program:
            if wanted.isdisjoint(own.writes or own.reads):  # a bare call may change its arguments
                continue
            wanted = (wanted - own.writes) | own.reads.difference(functions)
        kept.append(own)
    return kept[::-1]


def _calls_in(node: ast.stmt) -> list[ast.Call]:
    return [] if isinstance(node, ast.Assert) else [part for part in ast.walk(node) if isinstance(part, ast.Call)]


def _drop_message(call: ast.Call, method: str) -> None:
    """It is no part of the verdict, and may be put together in any way."""
    del call.args[1 if method in UNARY_ASSERTS else 3 if "Almost" in method else 2 :]
    call.keywords = [keyword for keyword in call.keywords if keyword.arg != "msg"]


def _lines(node: Any) -> tuple[int, int]:
    return first_line(node), node.end_lineno
