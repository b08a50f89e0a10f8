"""Tells where an expression's value comes from, and refuses one that a plain test may not hold."""

import ast
from collections import ChainMap
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import Any, NoReturn

from . import vocabulary as known

FUNCTION = "<function>"
SOLUTION = "<solution>"
SELF = "<self>"


class Origin(IntEnum):
    CONSTANT = 0
    """Written out here."""
    NAMED = 1
    """Written out elsewhere, and held in a variable."""
    COMPUTED = 2
    """Worked out by the test. It may be an input, but not an expected value."""
    RESULT = 3
    """It came from the code under test."""


CONSTANT, NAMED, COMPUTED, RESULT = Origin

Meaning = Origin | str | ast.FunctionDef | ast.ClassDef
"""A value by its origin, something of the vocabulary by its dotted name, or one of the suite's own definitions."""
Scope = ChainMap[str, Meaning]


class NotPlain(Exception):
    pass


def refuse(node: ast.AST) -> NoReturn:
    raise NotPlain(f"it uses `{ast.unparse(node).splitlines()[0][:60]}`")


def compared(origins: Sequence[Origin]) -> Origin:
    if RESULT in origins and COMPUTED in origins:
        raise NotPlain("it computes an expected value")
    return RESULT if RESULT in origins else COMPUTED if any(origins) else CONSTANT


class Expressions:
    def __init__(self, program: dict[str, Meaning]) -> None:
        self.program = program
        self.members: dict[str, Meaning] = {}
        """Of the test's class and instance."""
        self.exact = False
        """A result has been compared with an exact value."""
        self.computed = 0
        """How many computed values it has met, other than in the function's arguments."""

    def value(self, node: ast.expr, scope: Scope) -> Origin:
        meaning = self.meaning(node, scope)
        if isinstance(meaning, Origin):
            self.computed += meaning == COMPUTED
            return meaning
        if meaning == FUNCTION:
            return RESULT
        return CONSTANT if meaning in known.NAMES - known.SPECIAL else refuse(node)

    def values(self, nodes: Iterable[ast.expr | None], scope: Scope) -> list[Origin]:
        return [self.value(node, scope) for node in nodes if node]

    def meaning(self, node: Any, scope: Scope) -> Meaning:
        match node:
            case ast.Constant():
                return CONSTANT
            case ast.Name(name):
                return scope.get(name, name if name in known.BUILTINS else "")
            case ast.Call():
                return self.call(node, scope)
            case ast.Compare(left, operators, rest):
                return self.compare([left, *rest], scope, exact=isinstance(operators[0], ast.Eq | ast.Is))
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return self._together(self.values(parts, scope), node)
            case ast.Dict(keys, parts):
                return self._together(self.values([*keys, *parts], scope), node)
            case ast.Attribute():
                return self._attribute(node, scope)
            case ast.BinOp(ast.List([ast.Constant()]) | ast.Constant(str()), ast.Mult(), count):
                return self.value(count, scope)
            case ast.BinOp(left, _, right):
                return self._operation(self.values([left, right], scope), [left, right])
            case ast.BoolOp(_, parts):
                return self._operation(self.values(parts, scope), parts)
            case ast.UnaryOp(_, part):
                return compared([self.value(part, scope)])
            case ast.Starred(part) | ast.Lambda(ast.arguments([], [], None, [], [], None, []), part):
                return self.value(part, scope)
            case ast.Subscript(whole, ast.Slice(None, None, None)):
                return self.value(whole, scope)
            case ast.Subscript(whole, ast.Slice(start, stop, step)):
                origins = self.values([whole, start, stop, step], scope)
                return compared(origins) if origins[0] == RESULT else COMPUTED
            case ast.Subscript(whole, index):
                origins = self.values([whole, index], scope)
                return compared(origins) if COMPUTED in origins else origins[0]
            case ast.JoinedStr(parts):
                return COMPUTED if any(self.values(parts, scope)) else CONSTANT
            case ast.FormattedValue(part, _, style):
                return max(self.values([part, style], scope))
            case ast.ListComp(part, loops) | ast.SetComp(part, loops) | ast.GeneratorExp(part, loops):
                return self._comprehension([part], loops, scope)
            case ast.DictComp(key, part, loops):
                return self._comprehension([key, part], loops, scope)
        refuse(node)

    def compare(self, sides: Sequence[Any], scope: Scope, *, exact: bool, claim: bool = False) -> Origin:
        """A `claim` is asserted and goes no further, so it may set a changed argument against a written value."""
        if all(isinstance(side, ast.Call) and len(side.args) == 1 and not side.keywords for side in sides):
            applied = {self.meaning(side.func, scope) if isinstance(side.func, ast.Name) else None for side in sides}
            if len(applied) == 1 and applied <= known.ALGORITHMS | known.ARITHMETIC:  # sorted(a) == sorted(b)
                sides = [side.args[0] for side in sides]
        origins = self.values(sides, scope)
        self.exact |= exact and origins.count(RESULT) == 1
        return max(origins) if claim and RESULT not in origins else compared(origins)

    def call(self, node: ast.Call, scope: Scope) -> Origin:
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        function = node.func
        if isinstance(function, ast.Attribute) and isinstance(owner := self.meaning(function.value, scope), Origin):
            if function.attr not in known.METHODS or (function.attr == "sort" and owner != RESULT):
                refuse(node)
            origins = [owner, *self.values(arguments, scope)]
            if function.attr in ("copy", "items", "keys", "values"):
                return owner
            return compared(origins) if owner == RESULT else self._together([COMPUTED, *origins], node)
        called = self.meaning(function, scope)
        if called == FUNCTION or (called == "map" and self.meaning(arguments[0], scope) == FUNCTION):
            before = self.computed
            self.values(arguments, scope)
            self.computed = before
            return RESULT
        if called in known.COMPARERS:
            return self.compare(arguments, scope, exact=called == "math.isclose")
        if called == "abs" and isinstance(gap := node.args[0], ast.BinOp) and isinstance(gap.op, ast.Sub):
            self.values(arguments[1:], scope)
            return self.compare([gap.left, gap.right], scope, exact=True)
        if called in known.WRITERS and (called != "type" or len(arguments) == 1):
            return self._together(self.values(arguments, scope), node)
        if called in known.ARITHMETIC | known.ALGORITHMS:
            origin = self._operation(self.values(arguments, scope), arguments)
            return COMPUTED if origin == CONSTANT and called in known.ALGORITHMS else origin
        return self.other_call(called, node, scope)

    def other_call(self, called: Meaning, node: ast.Call, scope: Scope) -> Origin:
        refuse(node)

    def bind(self, target: Any, origin: Origin, scope: Scope) -> None:
        match target:
            case ast.Name(name) if isinstance(scope.maps[0].get(name, origin), Origin) and name[:2] != "__":
                scope[name] = max(origin, NAMED)
            case ast.Tuple(parts) | ast.List(parts):
                for part in parts:
                    self.bind(part, origin, scope)
            case ast.Starred(part):
                self.bind(part, origin, scope)
            case _:
                refuse(target)

    def bind_items(self, target: Any, source: Any, scope: Scope) -> list[Origin]:
        """For a loop. What `zip` pairs up keeps its own origin."""
        pairs = [(target, source)]
        if isinstance(source, ast.Call) and isinstance(source.func, ast.Name) and isinstance(target, ast.Tuple):
            sources = {"zip": source.args, "enumerate": [ast.Constant(0), *source.args[:1]]}
            own = sources.get(str(self.meaning(source.func, scope)), [])
            if len(own) == len(target.elts):
                self.values([*source.args[1:], *(keyword.value for keyword in source.keywords)], scope)
                pairs = list(zip(target.elts, own, strict=True))
        origins = [self.value(part, scope) for _, part in pairs]
        for (name, _), origin in zip(pairs, origins, strict=True):
            self.bind(name, origin, scope)
        return origins

    def _attribute(self, node: ast.Attribute, scope: Scope) -> Meaning:
        owner = self.meaning(node.value, scope)
        if isinstance(owner, Origin):
            return owner if node.attr in known.FIELDS or node.attr == "type" else refuse(node)
        if owner == SOLUTION:
            return self.program[node.attr] if node.attr in self.program else refuse(node)
        if owner == SELF and node.attr in self.members:
            return self.members[node.attr]
        return f"{owner}.{node.attr}" if isinstance(owner, str) else refuse(node)

    def _comprehension(self, parts: list[ast.expr], loops: list[ast.comprehension], scope: Scope) -> Origin:
        scope = scope.new_child()
        sources = []
        for loop in loops:
            sources += self.bind_items(loop.target, loop.iter, scope)
            if COMPUTED in self.values(loop.ifs, scope):  # it could sort inputs by their right results
                raise NotPlain("it computes which inputs to use")
        origins = self.values(parts, scope)
        from_result = RESULT in origins or (set(sources) == {RESULT} and not any(origins))
        return compared([RESULT, *origins]) if from_result else COMPUTED

    def _operation(self, origins: list[Origin], nodes: Sequence[ast.expr]) -> Origin:
        """A result may be combined only with others and with small constants, or an input could pass for one."""
        for origin, node in zip(origins, nodes, strict=True):
            small = origin == CONSTANT and not isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict)
            if RESULT in origins and origin != RESULT and not small:
                raise NotPlain("it computes with a result and other values")
        return compared(origins)

    def _together(self, origins: list[Origin], node: ast.expr) -> Origin:
        if RESULT in origins and min(origins) != RESULT and not (isinstance(node, ast.Call) and origins[0] == RESULT):
            raise NotPlain("it computes with a result and other values")
        return compared(origins) if RESULT in origins else max(origins, default=CONSTANT)
