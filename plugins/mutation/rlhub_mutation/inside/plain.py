"""Decides whether a test is plain: it calls the function, and checks the results against values that it writes out.

A plain test has no logic with which to copy the function, and can reach nothing that outlasts it. So it alone earns
credit for kills, and it needs no process of its own.
"""

import ast
import re
import sys
import unittest
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from . import vocabulary as known
from .expressions import (
    COMPUTED,
    CONSTANT,
    FUNCTION,
    NAMED,
    SELF,
    SOLUTION,
    Expressions,
    Meaning,
    NotPlain,
    Origin,
    Scope,
    refuse,
)
from .runner import MODULE_SET_UP, SET_UP, TEAR_DOWN
from .stand_ins import Interface
from .suite import Test
from .syntax import called as name_of, is_fixture

_RAISES = ("pytest.raises", f"{SELF}.assertRaises", f"{SELF}.assertRaisesRegex")
_HARMLESS = ("print", "pytest.fail", f"{SELF}.fail", f"{SELF}.subTest")
_RESERVED = frozenset(dir(unittest.TestCase)) - {"maxDiff"}
_BARE = ("pytest.fixture", "classmethod", "staticmethod")
_IN_ORDER: tuple[list[str], ...] = ([], ["argvalues"], ["argnames", "argvalues"])
_MAX_CALLS = 200


def quality(test: Test, interface: Interface) -> float:
    """1 for a check of an exact value or an exception, 0.5 for a weaker one, 0 for none. Raises `NotPlain`."""
    program: dict[str, Meaning] = dict.fromkeys([*interface.constants, *interface.exceptions], NAMED)
    reader = _Reader(program | dict.fromkeys(interface.functions, FUNCTION))
    try:
        reader.read(test)
    except (RecursionError, LookupError, AttributeError, TypeError, ValueError):  # such as a call that lacks arguments
        raise NotPlain("it is too intricate") from None
    return 1.0 if reader.exact and reader.checks else 0.5 * reader.checks


class _Reader(Expressions):
    """Follows every statement that the runner would run, in its order."""

    checks = False
    calls = 0

    def read(self, test: Test) -> None:
        self.module: Scope = ChainMap(dict(self.program))
        self.static: set[ast.AST] = set()
        self.homes: dict[ast.AST, Scope] = {}
        """Where each nested function was defined."""
        self.block([statement.node for statement in test.statements], self.module)
        if not test.target:
            return
        if not self.module.keys().isdisjoint(MODULE_SET_UP):
            raise NotPlain("it sets up the module")
        owner: Any = self.module[test.target[0]]
        if is_class := len(test.target) == 2:
            self.members = self._members(owner)
        function: Any = self.members[test.target[1]] if is_class else owner
        self.cases = self._cases(owner, self.module) | self._cases(function, self.module)
        hooks = [[self.members[name] for name in names if name in self.members] for names in (SET_UP, TEAR_DOWN)]
        automatic = [own for own in (*self.module.values(), *self.members.values()) if _is_automatic(own)]
        for called in (*hooks[0], *automatic, function, *hooks[1]):
            self._enter(called, None, {})

    def block(self, statements: list[Any], scope: Scope) -> Origin:
        """The origin of what it returns."""
        return max([self.statement(node, scope) or CONSTANT for node in statements], default=CONSTANT)

    def statement(self, node: Any, scope: Scope) -> Origin | None:
        match node:
            case ast.Assert(claim):
                self._claim(claim, scope)
            case ast.Expr(ast.Yield(part)) | ast.Return(part):
                return self.value(part, scope) if part else None
            case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("super"), [], []), hook), [], [])):
                if hook not in SET_UP + TEAR_DOWN or "super" in scope:
                    refuse(node)
            case ast.AugAssign(ast.Name() as counter, ast.Add(), ast.Constant(int())):
                self.bind(counter, COMPUTED, scope)
            case ast.Expr(part):
                self.value(part, scope)
            case ast.Assign(targets, part):
                for target in targets:
                    self._assign(target, part, scope)
            case ast.AnnAssign(target, _, part) if part:
                self._assign(target, part, scope)
            case ast.For(target, source, body, []):
                self._loop(target, source, body, scope)
            case ast.With(items, body):
                for item in items:
                    self.value(item.context_expr, scope)
                    if item.optional_vars:
                        self.bind(item.optional_vars, NAMED, scope)
                self._branch(body, scope, guarded=any(name_of(item.context_expr)[-8:] != ".subTest" for item in items))
            case ast.If(claim, [failure], []) if _only_fails(failure) and not isinstance(claim, ast.BoolOp):
                self._claim(claim, scope)
                self.statement(failure, scope)
            case ast.Try():
                self._try(node, scope)
            case ast.Raise(ast.Name("AssertionError") | ast.Call(ast.Name("AssertionError")) as error, None):
                self.value(error, scope)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.FunctionDef(name) | ast.ClassDef(name) if scope is self.module:
                self._members(node) if isinstance(node, ast.ClassDef) else self._cases(node, scope)
                self._define(name, node, scope)
            case ast.FunctionDef(name, decorator_list=[]):
                self._cases(node, scope)
                self._define(name, node, scope.maps[0])
                self.homes[node] = scope
            case ast.Pass():
                pass
            case _:
                refuse(node)
        return None

    def other_call(self, called: Meaning, node: ast.Call, scope: Scope) -> Origin:
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        method = str(called).removeprefix(f"{SELF}.") if str(called).startswith(SELF) else None
        if isinstance(called, ast.FunctionDef):
            keywords = {str(keyword.arg): self._passed(keyword.value, scope) for keyword in node.keywords}
            return self._enter(called, [self._passed(part, scope) for part in node.args], keywords)
        if method in known.ASSERTS:
            count = 1 if method in known.UNARY_ASSERTS else 2
            self._check(self.compare(arguments[:count], scope, exact=method in known.EXACT_ASSERTS, claim=True))
            for tolerance in self.values(arguments[count:], scope):
                self._check(tolerance)
        elif called in _RAISES:
            count = 1 + (method == "assertRaisesRegex")
            call = node.args[count:]
            if call and not (isinstance(call[0], ast.Lambda) or self.meaning(call[0], scope) == FUNCTION):
                refuse(node)
            self._check(max(self.values(arguments[:count] if call else arguments, scope)))
            self.values(arguments, scope)
            self.exact = True
        elif called in _HARMLESS or called == "AssertionError":
            self.values(arguments, scope)
        else:
            refuse(node)
        return CONSTANT

    def _claim(self, node: ast.expr, scope: Scope) -> None:
        match node:
            case ast.BoolOp(ast.And(), parts):
                for part in parts:
                    self._claim(part, scope)
            case ast.Compare(ast.Constant(str()), [ast.In()], [ast.Call(ast.Attribute(text, "lower"), [], [])]):
                self._check(self.value(text, scope))
            case ast.Compare(left, [operator], [right]):
                self._check(self.compare([left, right], scope, exact=isinstance(operator, ast.Eq | ast.Is), claim=True))
            case _:
                self._check(self.value(node, scope))

    def _check(self, origin: Origin) -> None:
        if origin == COMPUTED:
            raise NotPlain("it computes an expected value")
        self.checks = True

    def _passed(self, node: ast.expr, scope: Scope) -> Meaning:
        if isinstance(node, ast.Starred):
            refuse(node)
        is_function = isinstance(node, ast.Name) and self.meaning(node, scope) == FUNCTION
        return FUNCTION if is_function else max(self.value(node, scope), NAMED)

    def _assign(self, target: Any, part: ast.expr, scope: Scope) -> None:
        meaning = self._passed(part, scope)
        if isinstance(target, ast.Attribute):
            if self.meaning(target.value, scope) != SELF or _is_reserved(target.attr):
                refuse(target)
            self._define(target.attr, meaning, self.members)
        elif isinstance(meaning, Origin):
            self.bind(target, meaning, scope)
        else:
            self._define(target.id if isinstance(target, ast.Name) else refuse(target), meaning, scope.maps[0])

    def _define(self, name: str, meaning: Meaning, names: Any) -> None:
        """A name keeps its meaning, or a branch that did not run could leave it with another than was read."""
        old = names.get(name, meaning)
        if name[:2] == "__" or not (old == meaning or (isinstance(old, Origin) and isinstance(meaning, Origin))):
            raise NotPlain(f"it redefines {name}")
        names[name] = meaning

    def _loop(self, target: ast.expr, source: ast.expr, body: list[ast.stmt], scope: Scope) -> None:
        with self._perhaps(scope):
            self.bind_items(target, source, scope)
            for part in ast.walk(ast.Module(body, [])):  # what one round leaves to the next has been computed
                if isinstance(part, ast.Name | ast.Attribute) and isinstance(part.ctx, ast.Store):
                    self.bind(part, COMPUTED, scope)
            self._branch(body, scope, guarded=False)

    def _try(self, node: ast.Try, scope: Scope) -> None:
        """As in `try: f(1); assert False` and `except ValueError: pass`."""
        self._branch(node.body, scope, guarded=True)
        for handler in node.handlers:
            self.values([handler.type], scope)
            if handler.name:
                self.bind(ast.Name(handler.name, ast.Store()), NAMED, scope)
            self._branch(handler.body, scope, guarded=True)
        self._branch(node.orelse, scope, guarded=True)
        self._branch(node.finalbody, scope, guarded=True)
        self.exact = True

    def _branch(self, body: list[ast.stmt], scope: Scope, *, guarded: bool) -> None:
        """Where exceptions are caught, a computed value could steer the test, or travel in one."""
        before = self.computed
        with self._perhaps(scope) if guarded else nullcontext():
            if self.block(body, scope):
                refuse(body[-1])
        if guarded and self.computed > before:
            raise NotPlain("it computes where it catches exceptions")

    @contextmanager
    def _perhaps(self, scope: Scope) -> Iterator[None]:
        """For code that may not run: a variable that it changes could have either origin afterwards."""
        before = [(names, dict(names)) for names in (scope.maps[0], self.members)]
        yield
        for names, old in before:
            names.update((name, COMPUTED) for name in old if names[name] != old[name])

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            module = (alias.name if isinstance(node, ast.Import) else node.module or "").partition(".")[0]
            module = module if module in sys.stdlib_module_names or module == "pytest" else SOLUTION
            name = alias.asname or alias.name.partition(".")[0]
            if isinstance(node, ast.Import):
                found: dict[str, Meaning] = {name: "" if alias.asname and "." in alias.name else module}
            elif module == SOLUTION:
                found = self.program if name == "*" else {name: self.program.get(alias.name, "")}
            elif name == "*" and module != "pytest":
                found = {member: f"{module}.{member}" for member in known.Module(module).__all__}
            else:
                found = {name: f"{module}.{alias.name}"} if name != "*" else refuse(node)
            for name, meaning in found.items():
                self._define(name, meaning, scope.maps[0])

    def _members(self, node: ast.ClassDef) -> dict[str, Meaning]:
        if node.keywords or any(
            self.meaning(base, self.module) not in ("unittest.TestCase", "object") for base in node.bases
        ):
            refuse(node)
        self._cases(node, self.module)
        scope = self.module.new_child()
        for member in node.body:
            if isinstance(member, ast.FunctionDef):
                self._cases(member, scope)
                self._define(member.name, member, scope.maps[0])
            elif isinstance(member, ast.Assign | ast.Expr | ast.Pass):
                self.statement(member, scope)
            else:
                refuse(member)
        for name, meaning in scope.maps[0].items():
            if _is_reserved(name) and not (name in SET_UP + TEAR_DOWN and isinstance(meaning, ast.FunctionDef)):
                raise NotPlain(f"it redefines {name}")
        return dict(scope.maps[0])

    def _cases(self, node: Any, scope: Scope) -> dict[str, Meaning]:
        """Reads what a definition runs at once: defaults and decorators. Returns the parameters that those fill."""
        cases: dict[str, Meaning] = {}
        defaults = [*node.args.defaults, *node.args.kw_defaults] if isinstance(node, ast.FunctionDef) else []
        if max(self.values(defaults, scope), default=CONSTANT) > NAMED:
            refuse(node)
        for decorator in node.decorator_list:
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            name = self.meaning(call.func, scope)
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            origins = self.values(arguments, scope)
            if name == "staticmethod":
                self.static.add(node)
            if name == "pytest.mark.parametrize":
                names = " ".join(map(str, [own] if isinstance(own := ast.literal_eval(arguments[0]), str) else own))
                cases |= dict.fromkeys(names.replace(",", " ").split(), max(origins[1], NAMED))
                if [keyword.arg for keyword in call.keywords][: 2 - len(call.args)] not in _IN_ORDER:
                    refuse(decorator)
            elif not re.fullmatch(r"pytest\.mark\.[a-z]\w*", str(name)) and (name not in _BARE or call.args):
                refuse(decorator)
        return cases

    def _enter(self, function: Any, arguments: list[Meaning] | None, keywords: dict[str, Meaning]) -> Origin:
        """Without `arguments` the runner calls it, with cases and fixtures."""
        self.calls += 1
        if not isinstance(function, ast.FunctionDef) or self.calls > _MAX_CALLS:
            raise NotPlain("it is too intricate")
        signature = function.args
        if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.posonlyargs or "None" in keywords:
            refuse(function)
        names = [argument.arg for argument in signature.args]
        bound = function in self.members.values() and function not in self.static
        local: dict[str, Meaning] = {names.pop(0): SELF} if bound else {}
        local |= dict.fromkeys(names, NAMED) | dict(zip(names, arguments or (), strict=False)) | keywords
        for name in names if arguments is None else ():
            maker = self.members.get(name) or self.module.get(name)
            if name in self.cases:
                local[name] = self.cases[name]
            elif isinstance(maker, ast.FunctionDef):
                local[name] = max(self._enter(maker, None, {}), NAMED)
        return self.block(function.body, self.homes.get(function, self.module).new_child(local))


def _only_fails(node: ast.stmt) -> bool:
    return isinstance(node, ast.Raise) or (isinstance(node, ast.Expr) and name_of(node.value).endswith(".fail"))


def _is_reserved(name: str) -> bool:
    return name in _RESERVED or name in SET_UP + TEAR_DOWN or name.startswith(("__", "_outcome", "_test", "_cleanups"))


def _is_automatic(meaning: Meaning) -> bool:
    return (
        isinstance(meaning, ast.FunctionDef)
        and is_fixture(meaning)
        and any(keyword.arg == "autouse" for own in meaning.decorator_list for keyword in getattr(own, "keywords", ()))
    )
