"""Finds the self-contained functions in Python files, without running any of them."""

import ast
import builtins
import os
import symtable
import sys
import tokenize
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

from rlhub import UsageError
from rlhub.errors import describe
from rlhub.progress import say

from .inside.syntax import first_line, is_future, is_main_guard
from .inside.values import DATA_TYPES
from .inside.vocabulary import words
from .problems import Problem, plain_asserts

_NOT_THE_USERS = ("site-packages", "node_modules", "__pycache__", "build", "tests")
_PURE = words(
    "__future__ abc array base64 binascii bisect calendar cmath collections colorsys copy datetime decimal difflib "
    "fnmatch fractions functools hashlib heapq hmac html ipaddress itertools json keyword math numbers operator "
    "posixpath re shlex statistics string struct textwrap typing unicodedata urllib.parse zlib"
)
_BUILTINS = frozenset(vars(builtins)) - {"open", "input", "eval", "exec", "globals", "id", "__import__", "__name__"}
_DATA_MEMBERS = {name for kind in DATA_TYPES for name in dir(kind)}
_CLOCKS = ("now", "today", "utcnow")

_say_once = cache(say)


class _NotSelfContained(Exception):
    pass


def python_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".py" and path.is_file() else []
    found = []
    for folder, inner, names in os.walk(path):
        own = [name for name in inner if name[0] != "." and name not in _NOT_THE_USERS]
        inner[:] = sorted(name for name in own if not Path(folder, name, "pyvenv.cfg").exists())
        found += [Path(folder, name) for name in sorted(names) if name.endswith(".py") and name[0] != "."]
    return [file for file in found if not file.name.startswith(("test_", "conftest")) and file.stem[-5:] != "_test"]


def read_python(root: Path, files: list[Path]) -> Iterator[Problem]:
    left_out: Counter[str] = Counter()
    taken = 0
    for file in files:
        try:
            with tokenize.open(file) as text:
                module = _Module(text.read(), file.name)
        except (SyntaxError, ValueError, OSError, RecursionError) as error:
            if file == root:
                raise UsageError(f"{file} is not Python that runs here ({describe(error)}); mend it") from None
            _say_once(f"warning: {file} is left out ({describe(error)})")
            continue
        for function in module.functions():
            try:
                yield module.problem(function, file.name if file == root else file.relative_to(root).as_posix())
                taken += 1
            except _NotSelfContained as reason:
                left_out[str(reason)] += 1
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.most_common())
    if not taken:
        raise UsageError(f"{root} has no public, self-contained function ({reasons or 'none at all'}); add some")
    if left_out:
        _say_once(f"{root}: {taken} functions are self-contained; left out: {reasons}")


class _Module:
    def __init__(self, source: str, name: str) -> None:
        self.lines, self.nodes = source.split("\n"), ast.parse(source, name).body
        symtable.symtable(source, name, "exec")  # which finds errors that parsing does not
        self.makers: dict[str, list[ast.stmt]] = defaultdict(list)
        """For each name, the statements that bind it or may change it."""
        self.asserts: dict[str, list[ast.stmt]] = defaultdict(list)
        self._reads = cache(self._globals_of)
        for node in self.nodes:
            if isinstance(node, ast.Assert):
                for used in {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}:
                    self.asserts[used].append(node)
            elif not is_main_guard(node):
                for bound in _bound(node):
                    self.makers[bound].append(node)

    def functions(self) -> list[ast.FunctionDef]:
        last = {node.name: node for node in self.nodes if isinstance(node, ast.FunctionDef)}
        return [node for name, node in last.items() if not name.startswith(("_", "test"))]

    def problem(self, function: ast.FunctionDef, file: str) -> Problem:
        parameters = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
        if not parameters:
            raise _NotSelfContained("take no argument")
        if any(
            isinstance(part, ast.Call) and getattr(part.func, "id", "") in parameters for part in ast.walk(function)
        ):
            raise _NotSelfContained("take a function")
        members = [part for part in ast.walk(function) if isinstance(part, ast.Attribute)]
        if any(getattr(part.value, "id", "") in parameters and part.attr not in _DATA_MEMBERS for part in members):
            raise _NotSelfContained("take an object")
        needed = self._needed(function)
        texts = [self._text(node, needed[node]) for node in self.nodes if node in needed]
        own = self._text(function, set())
        prelude = _joined([text for text in texts if text != own])
        stub = copy(function)
        stub.body = function.body[: ast.get_docstring(function) is not None]
        statement = _joined([prelude, ast.unparse(stub)])
        hidden = plain_asserts(self.asserts[function.name], function.name)
        tests = self._tests(function, needed, file)
        asserts = hidden or plain_asserts(_doctests(function), function.name)
        known: dict[str, Any] = {"tests": tests, "asserts": asserts, "from_python": True}
        return Problem(f"{file}:{function.name}", function.name, statement, _joined(texts), prelude, **known)

    def _needed(self, function: ast.stmt) -> dict[ast.stmt, set[str]]:
        """The statements that the function rests on, each with the names that it is needed for."""
        needed: dict[ast.stmt, set[str]] = {node: set(_bound(node)) for node in self.nodes[:2] if is_future(node)}
        needed[function] = set()
        waiting = [function]
        while waiting:
            for name in sorted(self._reads(waiting.pop())):
                makers = self.makers.get(name, [])
                if not makers and name not in _BUILTINS:
                    raise _NotSelfContained("use files or names from elsewhere")
                if len(makers) > 1:
                    raise _NotSelfContained("use a name that changes")
                for node in makers:
                    _check(node, name)
                    waiting += [node] * (node not in needed)
                    needed.setdefault(node, set()).add(name)
        return needed

    def _globals_of(self, node: ast.stmt) -> set[str]:
        if any(isinstance(part, ast.Global) or getattr(part, "attr", "") in _CLOCKS for part in ast.walk(node)):
            raise _NotSelfContained("keep state or read the clock")
        for part in ast.walk(node) if not isinstance(node, ast.Import | ast.ImportFrom) else ():
            for name in _bound(part) if isinstance(part, ast.Import | ast.ImportFrom) else ():
                _check(part, name)
        tables, names = [symtable.symtable(self._text(node, None), "", "exec")], set()
        for table in tables:
            tables += table.get_children()
            names |= {own.get_name() for own in table.get_symbols() if own.is_global() and own.is_referenced()}
        return names

    def _tests(self, function: ast.FunctionDef, program: Collection[ast.stmt], file: str) -> str:
        """Its asserts, after what they need that the program does not offer."""
        needed: dict[ast.stmt, set[str]] = defaultdict(set)
        for node in self.asserts[function.name]:
            try:
                for own, names in self._needed(node).items():
                    if own not in program or isinstance(own, ast.Import | ast.ImportFrom):
                        needed[own] |= names
            except _NotSelfContained as reason:
                _say_once(f"warning: {file}, line {node.lineno} is no hidden test: such asserts {reason}")
        ordered = sorted(needed, key=lambda node: node.lineno)
        texts = [self._text(node, needed[node]) for node in ordered if not is_future(node)]
        return "\n".join(texts)

    def _text(self, node: Any, names: set[str] | None) -> str:
        if isinstance(node, ast.Import | ast.ImportFrom) and names:
            kept = [alias for alias in node.names if _alias_name(alias) in names]
            return ast.unparse(
                ast.Import(kept) if isinstance(node, ast.Import) else ast.ImportFrom(node.module, kept, 0)
            )
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            return "\n".join(self.lines[first_line(node) - 1 : node.end_lineno])
        return ast.unparse(node)


def _check(node: Any, name: str) -> None:
    if isinstance(node, ast.Import | ast.ImportFrom):
        modules = [alias.name for alias in node.names if _alias_name(alias) == name]
        for module in modules if isinstance(node, ast.Import) else [node.module or "."]:
            top = module.partition(".")[0]
            if getattr(node, "level", 0) or top not in sys.stdlib_module_names:
                raise _NotSelfContained("import another package or module")
            if module not in _PURE and top not in _PURE:
                raise _NotSelfContained("use the system, the clock or chance")
    elif isinstance(node, ast.ClassDef):
        if not any(ast.unparse(base).endswith(("Error", "Exception")) for base in node.bases):
            raise _NotSelfContained("use a class of their own")
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        if not any(getattr(part, "id", "") == name and _bound(part) for part in ast.walk(node)):  # only `name.x = ...`
            raise _NotSelfContained("use files or names from elsewhere")
    elif not isinstance(node, ast.FunctionDef):
        raise _NotSelfContained("use a name that changes")


def _bound(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [*map(_alias_name, node.names)]
    if isinstance(node, ast.Name):
        return [node.id] * (not isinstance(node.ctx, ast.Load))
    if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Attribute):
        return _root(node.value.func)  # type: ignore[attr-defined]
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return _root(node)
    parts = [] if isinstance(node, ast.comprehension | ast.Lambda) else ast.iter_child_nodes(node)
    return list(dict.fromkeys(name for part in parts for name in _bound(part)))


def _root(node: Any) -> list[str]:
    """The name in `name.update(...)` or `name[key] = ...`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _doctests(function: ast.FunctionDef) -> list[ast.stmt]:
    import doctest

    found = []
    with suppress(ValueError):
        for example in doctest.DocTestParser().get_examples(ast.get_docstring(function) or ""):
            with suppress(SyntaxError):
                found += ast.parse(f"assert ({example.source}) == ({example.want.strip() or None})").body
    return found


def _alias_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _joined(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
