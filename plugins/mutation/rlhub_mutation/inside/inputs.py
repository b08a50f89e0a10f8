"""EvalPlus-style tests: lists of arguments, whose right results come from the canonical solution."""

import ast
import base64
import cmath
import json
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from types import CodeType
from typing import Any, NamedTuple

from .steps import OutOfSteps
from .subject import Subject
from .values import Opaque, decode, encode

CANONICAL_STEPS = 10**6


class Case(NamedTuple):
    request: bytes
    outcome: bytes
    steps: int
    seconds: float


def pack(inputs: dict[str, Any]) -> str:
    """Small enough to be stored with every episode."""
    return base64.b64encode(zlib.compress(json.dumps(inputs).encode(), 1)).decode()


class Inputs:
    def __init__(self, packed: str, entry_point: str) -> None:
        spec = json.loads(zlib.decompress(base64.b64decode(packed)))
        self.entry_point, self.lists, self.mode = entry_point, spec["lists"], spec["mode"]
        self.absolute, self.relative = spec["atol"] or 1e-6, spec["rtol"]
        self.examples = [ast.literal_eval(example) for example in spec["examples"]]

    def cases(self, canonical: CodeType) -> Iterator[Case]:
        """Those on which the canonical solution returns within its steps."""
        subject = Subject(canonical, CANONICAL_STEPS)
        for arguments in self.lists:
            if self.examples:
                shapes = [*zip(*self.examples, strict=False), *[()] * len(arguments)]
                arguments = [_restored(_number(*pair), pair[1]) for pair in zip(arguments, shapes, strict=False)]
            request = encode([self.entry_point, arguments, None])
            with suppress(OutOfSteps):
                started = time.process_time()
                outcome = subject.call(request)
                if b"raised" not in outcome[:20]:
                    yield Case(request, outcome, subject.steps.used, time.process_time() - started)

    def accepts(self, case: Case, outcome: bytes) -> bool:
        if outcome == case.outcome:
            return True
        try:
            expected, actual = _result(case.outcome), _result(outcome)
            if self.mode == "truth":
                return bool(actual) == bool(expected)
            if self.mode == "set":
                return set(actual) == set(expected)
            if self.mode == "root":  # a polynomial may have several
                [coefficients] = decode(case.request)[1]
                if abs(sum(factor * actual**power for power, factor in enumerate(coefficients))) <= self.absolute:
                    return True
            return self._close(actual, expected)
        except Exception:
            return False

    def _close(self, actual: Any, expected: Any) -> bool:
        if actual == expected:
            return True
        if isinstance(expected, Opaque):  # such as a regular expression's match
            return bool(actual)
        if isinstance(expected, float | complex) and isinstance(actual, Number):
            near = cmath.isclose(actual, expected, rel_tol=self.relative, abs_tol=self.absolute)  # type: ignore[arg-type]
            return near or (cmath.isnan(expected) and cmath.isnan(actual))  # type: ignore[arg-type]
        if isinstance(expected, dict) and isinstance(actual, dict):
            return actual.keys() == expected.keys() and all(self._close(actual[key], expected[key]) for key in actual)
        if isinstance(expected, Iterator):
            return self._close(list(actual), list(expected))
        sequences = isinstance(expected, list | tuple) and type(actual) is type(expected)
        return sequences and len(actual) == len(expected) and all(map(self._close, actual, expected))


def _result(outcome: bytes) -> Any:
    kind, result, given = decode(outcome)
    if kind == "raised":
        raise ValueError
    return given[result] if kind == "argument" else result


def _number(value: Any, examples: tuple[Any, ...]) -> Any:
    """JSON holds complex numbers as text."""
    if isinstance(value, str) and examples and all(isinstance(example, Number) for example in examples):
        with suppress(ValueError):
            return complex(value) if "j" in value else float(value)
    return value


def _restored(value: Any, examples: Any) -> Any:
    """JSON makes lists of tuples and sets, and text of keys. `examples` are what stands in this place in real calls."""
    if isinstance(value, dict):
        mappings = [example for example in examples if isinstance(example, dict)]
        numbered = any(isinstance(key, int) for mapping in mappings for key in mapping)
        inner = [item for mapping in mappings for item in mapping.values()]
        keys = [int(key) if numbered and key.lstrip("-").isdigit() else key for key in value]
        return dict(zip(keys, (_restored(item, inner) for item in value.values()), strict=True))
    holders = [example for example in examples if isinstance(example, list | tuple | set)]
    if not isinstance(value, list) or not holders:
        return value
    inner = [item for holder in holders for item in holder if isinstance(item, list | tuple | set | dict)]
    inner += [holder for holder in holders if type(holder) in map(type, inner)]  # such nesting may go on deeper
    items = [_restored(item, inner) for item in value]
    with suppress(TypeError):
        return type(holders[0])(items)
    return items
