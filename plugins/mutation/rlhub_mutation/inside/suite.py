"""Splits a suite into tests, each with the statements that it needs: pytest style, unittest style or bare asserts."""

import __future__

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, TypeGuard

from .steps import count_steps

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_RUNNERS = ("unittest.main", "pytest.main", "sys.path.")


class Statement:
    def __init__(self, node: ast.stmt) -> None:
        self.node = node
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.checks = False
        for part in ast.walk(node):
            if isinstance(part, ast.Name):
                (self.reads if isinstance(part.ctx, ast.Load) else self.writes).add(part.id)
                self.checks |= part.id == "raises"
            elif isinstance(part, ast.Attribute):
                self.reads.add(part.attr)  # as in solution.function
                self.checks |= part.attr == "raises"
            elif isinstance(part, ast.Assert):
                self.checks, part.msg = True, None
        self.defines = isinstance(node, _DEFINITIONS)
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
    statements = [Statement(node) for node in nodes if not _only_runs_tests(node)]
    helpers = {own.node.name for own in statements if own.checks and isinstance(own.node, ast.FunctionDef)}
    tainted = set(functions)
    for own in statements:
        if not own.defines:
            own.checks |= not helpers.isdisjoint(own.reads)
            if not own.checks and not tainted.isdisjoint(own.reads):
                own.uses_program = True
                tainted |= own.writes
    support = [own for own in statements if own.defines or not own.checks]
    tests, before = [], 0
    for own in statements:
        if own.defines:
            tests += [Test(_lines(node), _needed(support, own, functions), path) for node, path in _targets(own.node)]
        elif own.checks:
            tests.append(Test(_lines(own.node), [*_needed(support[:before], own, functions), own]))
        before += own.defines or not own.checks
    return tests


def _targets(node: Any) -> Iterator[tuple[Any, tuple[str, ...]]]:
    is_class = isinstance(node, ast.ClassDef)
    names = set()
    for member in node.body if is_class else [node]:
        if isinstance(member, ast.FunctionDef) and member.name.startswith("test") and not is_fixture(member):
            member.name += f"_{member.lineno}" * (member.name in names)  # or it would hide the earlier one
            names.add(member.name)
            yield member, (node.name, member.name) if is_class else (member.name,)


def is_fixture(function: ast.FunctionDef) -> bool:
    return any("fixture" in _called(decorator) for decorator in function.decorator_list)


def _needed(support: list[Statement], test: Statement, functions: Collection[str]) -> list[Statement]:
    """Leaves out other tests' calls of the program, and any later definition that would hide this test."""
    name = getattr(test.node, "name", None)
    wanted = test.reads.difference(functions)
    kept = []
    for own in reversed(support):
        if own.uses_program:
            if wanted.isdisjoint(own.writes or own.reads):  # a bare call may change its arguments
                continue
            wanted = (wanted - own.writes) | own.reads.difference(functions)
        if own is test or not (own.defines and getattr(own.node, "name", None) == name):
            kept.append(own)
    return kept[::-1]


def _only_runs_tests(node: ast.stmt) -> bool:
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return False
    called = _called(node.value)
    return called.startswith(_RUNNERS) or (called.startswith("test") and not node.value.args)


def _called(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return f"{_called(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _lines(node: Any) -> tuple[int, int]:
    return first_line(node), node.end_lineno


def first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def is_main_guard(node: ast.stmt) -> TypeGuard[ast.If]:
    return isinstance(node, ast.If) and "__main__" in ast.dump(node.test)
