"""Runs one test in a fresh namespace."""

import builtins
import sys
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from types import GeneratorType, ModuleType
from typing import Any

from . import pytest_api, vocabulary
from .steps import STEP, OutOfSteps, Steps
from .subject import MODULE
from .suite import Test

TEST_STEPS = 10**6
SET_UP = ("setUpClass", "setup_class", "setup_method", "setUp")
TEAR_DOWN = ("tearDown", "teardown_method", "teardown_class", "tearDownClass")
MODULE_SET_UP = ("setUpModule", "setup_module", "setup_function")

_ALL_BUILTINS = vars(builtins).copy()


def run(test: Test, solution: ModuleType, *, plain: bool) -> str | None:
    """Why the test did not pass, or None. A `plain` one gets only the names of its vocabulary."""

    def load(name: str, *arguments: Any, **keywords: Any) -> Any:
        top = name.partition(".")[0]
        if top == "pytest":
            return pytest_api.module()
        if top not in sys.stdlib_module_names and (plain or top in ("", MODULE) or not find_spec(top)):
            return solution  # models guess at the module's name
        return vocabulary.Module(top) if plain else __import__(name, *arguments, **keywords)

    steps = Steps(TEST_STEPS)
    known = (vocabulary.BUILTINS if plain else _ALL_BUILTINS) | {"__import__": load}
    namespace = vars(solution) | {"__name__": "tests", "__builtins__": known, STEP: steps.take}
    try:
        for statement in test.statements:
            exec(statement.code, namespace)
        if test.target:
            _run_target(namespace, *test.target)
        if steps.ran_out:
            raise OutOfSteps
    except BaseException as error:
        return _described(error)
    return None


def _run_target(namespace: dict[str, Any], name: str, method: str | None = None) -> None:
    owner = namespace[name]
    function = getattr(owner, method) if method else owner
    if any(getattr(own, mark, False) for own in (owner, function) for mark in ("__skipped__", "__unittest_skip__")):
        pytest_api.fail()
    for hook in filter(None, map(namespace.get, MODULE_SET_UP)):
        hook(*[None] * hook.__code__.co_argcount)
    outer = getattr(owner, "__cases__", [{}]) if method else [{}]
    cases = [first | second for first in outer for second in getattr(function, "__cases__", [{}])]
    for case in cases or pytest_api.fail("it has no cases"):
        instance = (owner(method) if issubclass(owner, unittest.TestCase) else owner()) if method else None
        with ExitStack() as stack:
            _hooks(instance, SET_UP)
            fixtures = _Fixtures(namespace, instance, case, stack)
            fixtures.call(getattr(instance, method) if method else function)
            _hooks(instance, TEAR_DOWN)


def _hooks(instance: Any, names: tuple[str, ...]) -> None:
    for name in names if instance else ():
        if hook := getattr(instance, name, None):
            hook(*[None] * len(_parameters(hook)))


class _Fixtures:
    def __init__(self, namespace: dict[str, Any], instance: Any, case: dict[str, Any], stack: ExitStack) -> None:
        self.values, self.stack = dict(case), stack
        members = {name: getattr(instance, name) for name in vars(type(instance))} if instance else {}
        self.makers = {name: own for name, own in (namespace | members).items() if _marked(own)}
        for name, maker in self.makers.items():
            if maker.fixture["autouse"]:
                self.value(name)

    def call(self, function: Callable[..., Any]) -> Any:
        return function(**{name: self.value(name) for name in _parameters(function)})

    def value(self, name: str) -> Any:
        if name not in self.values:
            if name not in self.makers or self.makers[name].fixture["params"]:
                pytest_api.fail(f"the fixture {name} is not available")
            made = self.values[name] = self.call(self.makers[name])
            if isinstance(made, GeneratorType) and made.gi_code is self.makers[name].__code__:
                self.values[name] = next(made)
                self.stack.callback(next, made, None)
        return self.values[name]


def _marked(thing: Any) -> bool:
    return callable(thing) and isinstance(getattr(thing, "fixture", None), dict)


def _parameters(function: Any) -> tuple[str, ...]:
    """Those without a default. A wrapper that takes *args, as mock's do, has none."""
    code = function.__code__
    return code.co_varnames[hasattr(function, "__self__") : code.co_argcount - len(function.__defaults__ or ())]


def _described(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {str(error)[:200]}".removesuffix(": ").encode(errors="replace").decode()
    except BaseException:
        return type(error).__name__
