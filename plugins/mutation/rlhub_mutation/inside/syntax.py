"""Small questions about Python source."""

import ast
from typing import Any, TypeGuard


def first_line(node: Any) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def is_main_guard(node: ast.stmt) -> TypeGuard[ast.If]:
    return isinstance(node, ast.If) and "__main__" in ast.dump(node.test)


def is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def is_indented(source: str) -> bool:
    return next((line for line in source.splitlines() if line.strip()[:1] not in "#"), "")[:1].isspace()


def called(node: ast.expr) -> str:
    """The dotted name of what a call or a decorator calls."""
    node = node.func if isinstance(node, ast.Call) else node
    return f"{called(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def is_fixture(function: ast.FunctionDef) -> bool:
    return any("fixture" in called(decorator) for decorator in function.decorator_list)
