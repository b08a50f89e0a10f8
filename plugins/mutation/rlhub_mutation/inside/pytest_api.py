"""The part of pytest that tests of a function use. pytest itself is not in the sandbox, and would start too slowly."""

import cmath
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Number
from types import SimpleNamespace
from typing import Any, NoReturn, Self


class Stopped(BaseException):
    """A test that is skipped or failed by hand has not passed."""


def fail(reason: str = "", *_: Any, **__: Any) -> NoReturn:
    raise Stopped(reason or "it skips or fails itself")


class raises:
    def __init__(self, expected: Any, *call: Any, match: str | None = None, **keywords: Any) -> None:
        self._expected, self._pattern = expected, match
        if call:
            with self:
                call[0](*call[1:], **keywords)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: Any, _: Any) -> bool:
        if kind is None:
            fail("it did not raise")
        if not issubclass(kind, self._expected):
            return False
        self.type, self.value = kind, error
        return self._pattern is None or self.match(self._pattern)

    def match(self, pattern: str) -> bool:
        if not re.search(pattern, str(self.value)):
            raise AssertionError("the message does not match")
        return True


class approx:
    def __init__(self, expected: Any, rel: Any = None, abs: Any = None, nan_ok: bool = False) -> None:
        self._expected, self._nan_ok = expected, nan_ok
        self._relative = rel if rel is not None else 1e-6 if abs is None else 0
        self._absolute = 1e-12 if abs is None else abs

    def __eq__(self, actual: Any) -> bool:
        expected = self._expected
        if isinstance(expected, Mapping):
            same_keys = isinstance(actual, Mapping) and actual.keys() == expected.keys()
            return same_keys and all(self._near(actual[key], value) for key, value in expected.items())
        if isinstance(expected, list | tuple):
            same_size = hasattr(actual, "__len__") and len(actual) == len(expected)
            return same_size and all(map(self._near, actual, expected))
        return self._near(actual, expected)

    def __repr__(self) -> str:
        return f"approx({self._expected!r})"

    def _near(self, actual: Any, expected: Any) -> bool:
        if isinstance(expected, bool):
            return actual is expected
        if actual == expected:
            return True
        if not all(isinstance(value, Number) and not isinstance(value, bool) for value in (actual, expected)):
            return False
        if not cmath.isfinite(expected):
            return self._nan_ok and cmath.isnan(expected) and cmath.isnan(actual)
        return abs(actual - expected) <= max(self._relative * abs(expected), self._absolute)


def fixture(function: Any = None, *, autouse: bool = False, params: Any = None, **_: Any) -> Any:
    def mark(function: Any) -> Any:
        function.fixture = {"autouse": autouse, "params": params}
        return function

    return mark(function) if function else mark


class param(tuple[Any, ...]):
    def __new__(cls, *values: Any, **_: Any) -> Self:
        return super().__new__(cls, values)


class _Marks:
    def parametrize(self, argnames: Any, argvalues: Iterable[Any], *_: Any, **__: Any) -> Callable[[Any], Any]:
        names = argnames.replace(",", " ").split() if isinstance(argnames, str) else argnames
        single = isinstance(argnames, str) and len(names) == 1
        rows = [[row] if single and not isinstance(row, param) else row for row in argvalues]
        own = [dict(zip(names, row, strict=True)) for row in rows]

        def mark(test: Any) -> Any:
            test.__cases__ = [case | other for case in getattr(test, "__cases__", [{}]) for other in own]
            return test

        return mark

    def __getattr__(self, name: str) -> Any:
        def mark(*arguments: Any, **keywords: Any) -> Any:
            if len(arguments) == 1 and getattr(arguments[0], "__module__", None) == "tests":
                if name in ("skip", "skipif", "xfail"):
                    arguments[0].__skipped__ = True
                return arguments[0]
            return (lambda test: test) if name == "skipif" and arguments and not arguments[0] else mark

        return mark


def module() -> SimpleNamespace:
    stops = dict.fromkeys(("fail", "skip", "xfail", "exit", "importorskip"), fail)
    return SimpleNamespace(raises=raises, approx=approx, fixture=fixture, param=param, mark=_Marks(), **stops)
