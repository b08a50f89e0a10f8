"""Counts loop rounds and calls, so that endless code stops at the same place on any machine and under any load."""

import ast
from itertools import chain, repeat
from operator import length_hint
from typing import Any, NoReturn

STEP = "__step__"

_COUNTED = (ast.For, ast.While, ast.FunctionDef, ast.comprehension, ast.Lambda)


class OutOfSteps(BaseException):
    def __str__(self) -> str:
        return "it ran too long"


class Steps:
    def __init__(self, count: int) -> None:
        self.count, self.ran_out = count, False
        """`ran_out` stays true even if the code swallows the exception."""
        self._left = repeat(True, count)
        self.take = chain(self._left, iter(self._stop, None)).__next__
        """What the name `STEP` must be bound to."""

    @property
    def used(self) -> int:
        return self.count - length_hint(self._left)

    def _stop(self) -> NoReturn:
        self.ran_out = True
        raise OutOfSteps


def count_steps(tree: ast.AST) -> None:
    """Edits the tree in place. A part that another tree shares is edited once."""
    for node in [node for node in ast.walk(tree) if isinstance(node, _COUNTED) and "counted" not in vars(node)]:
        vars(node)["counted"] = True
        if isinstance(node, ast.For | ast.While | ast.FunctionDef):
            after_docstring = isinstance(node, ast.FunctionDef) and ast.get_docstring(node, False) is not None
            node.body.insert(after_docstring, ast.Expr(_step(node), **place_of(node)))
        elif isinstance(node, ast.comprehension):
            node.ifs.insert(0, _step(node.iter))
        elif isinstance(node, ast.Lambda):
            node.body = ast.IfExp(_step(node), node.body, ast.Constant(None, **place_of(node)), **place_of(node))


def place_of(node: Any) -> dict[str, Any]:
    return {name: getattr(node, name) for name in ("lineno", "col_offset", "end_lineno", "end_col_offset")}


def _step(node: ast.AST) -> ast.Call:
    place = place_of(node)
    return ast.Call(ast.Name(STEP, ast.Load(), **place), [], [], **place)
