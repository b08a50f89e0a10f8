"""The mutation engine: one small change to the syntax tree for each mutant."""

import ast
import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

from .steps import count_steps, place_of

_SWAPS: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div,),
    ast.Div: (ast.Mult,),
    ast.FloorDiv: (ast.Div,),
    ast.Mod: (ast.FloorDiv,),
    ast.Pow: (ast.Mult,),
    ast.LShift: (ast.RShift,),
    ast.RShift: (ast.LShift,),
    ast.BitAnd: (ast.BitOr,),
    ast.BitOr: (ast.BitAnd,),
    ast.BitXor: (ast.BitAnd,),
    ast.Lt: (ast.LtE, ast.GtE),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.LtE),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
    ast.In: (ast.NotIn,),
    ast.NotIn: (ast.In,),
    ast.Is: (ast.IsNot,),
    ast.IsNot: (ast.Is,),
    ast.And: (ast.Or,),
    ast.Or: (ast.And,),
}
_JUMPS = {ast.Break: ast.Continue, ast.Continue: ast.Break}
_LEFT_ALONE = frozenset({"annotation", "returns", "decorator_list", "type_params", "ctx", "names"})
_NESTING = (ast.If, ast.For, ast.While, ast.Try, ast.With, ast.IfExp, ast.comprehension, ast.match_case)


class Change(NamedTuple):
    holder: Any
    """The list, or the node's dict, in which `key` is replaced."""
    key: Any
    new: ast.AST
    line: int
    depth: int

    @contextmanager
    def applied(self) -> Iterator[None]:
        old, self.holder[self.key] = self.holder[self.key], self.new
        try:
            yield
        finally:
            self.holder[self.key] = old


class Mutant(NamedTuple):
    number: int
    """Its place among all the program's changes."""
    line: int
    depth: int
    code: CodeType


def compiled(program: str, most: int, seed: int) -> tuple[CodeType, list[Mutant]]:
    """The original and up to `most` mutants, all counting their steps."""
    tree = ast.parse(program)
    count_steps(tree)
    numbered = list(enumerate(changes(tree)))
    if len(numbered) > most:
        random.Random(f"{seed}:{program}").shuffle(numbered)
    original = compile_program(tree)
    seen, mutants = {original}, []
    for number, change in numbered:
        try:
            with change.applied():
                code = compile_program(tree)
        except (SyntaxError, ValueError):
            continue
        if code not in seen:
            seen.add(code)
            mutants.append(Mutant(number, change.line, change.depth, code))
        if len(mutants) == most:
            break
    return original, sorted(mutants)


def compile_program(tree: ast.Module) -> CodeType:
    return compile(tree, "solution.py", "exec", dont_inherit=True)


def mutant_source(program: str, number: int) -> str:
    tree = ast.parse(program)
    with list(changes(tree))[number].applied():
        return ast.unparse(tree)


def changes(parent: Any, line: int = 1, depth: int = 0) -> Iterator[Change]:
    line, depth = getattr(parent, "lineno", line), depth + isinstance(parent, _NESTING)
    fields = vars(parent)
    for name in parent._fields:
        if name in _LEFT_ALONE:
            continue
        value = fields.get(name)
        holder, keys = (value, range(len(value))) if isinstance(value, list) else (fields, [name])
        for key in keys:
            node = holder[key] if value is not None else None
            if isinstance(node, ast.AST) and not _is_docstring(node):
                for new in _replacements(node):
                    yield Change(holder, key, new, getattr(node, "lineno", line), depth)
                if node._fields and not isinstance(node, ast.Name | ast.Constant):
                    yield from changes(node, line, depth)


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _replacements(node: Any) -> list[ast.AST]:
    kind = type(node)
    if kind in _SWAPS:
        return [other() for other in _SWAPS[kind]]
    if kind is ast.Constant:
        return [ast.Constant(value, **place_of(node)) for value in _other_constants(node.value)]
    if kind is ast.UnaryOp and isinstance(node.op, ast.Not | ast.USub):
        return [node.operand]
    if kind is ast.Return and node.value and getattr(node.value, "value", ...) is not None:
        return [ast.Return(None, **place_of(node))]
    return [_JUMPS[kind](**place_of(node))] if kind in _JUMPS else []


def _other_constants(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [other for other in dict.fromkeys([value + 1, value - 1, type(value)()]) if other != value]
    return [value[:0]] if isinstance(value, str | bytes) and value else []
