"""The code under test, behind a wall: calls come in and outcomes go out, both as bytes."""

import decimal
import random
import signal
import sys
from collections import deque
from types import CodeType, ModuleType
from typing import Any

from .steps import STEP, OutOfSteps, Steps
from .values import decode, encode

MODULE = "solution"
MUTABLE = (list, dict, set, deque, bytearray)
RECURSION_LIMIT = 3000


class Subject:
    """A fresh copy of a program. It loads at the first call.

    Each call may take `steps`. Past `seconds` of CPU time, if they are given, it ends the whole process.
    """

    def __init__(self, code: CodeType, steps: int, seconds: float = 0) -> None:
        self.code, self.seconds = code, seconds
        self.module = ModuleType(MODULE)
        self.namespace = vars(self.module)
        self.loaded = False
        self.steps = Steps(steps)
        self.namespace[STEP] = self.steps.take

    def load(self) -> None:
        sys.setrecursionlimit(RECURSION_LIMIT)  # an earlier copy may have changed these
        decimal.setcontext(decimal.Context())
        if "random" in self.code.co_names:
            random.seed(0)
        sys.modules[MODULE] = self.module  # dataclasses look there
        exec(self.code, self.namespace)
        self.loaded = True

    def call(self, request: bytes) -> bytes:
        """The outcome holds the result or the exception, and the arguments that the call may have changed."""
        name, arguments, keywords = decode(request)
        keywords = keywords or {}
        given = [value for value in (*arguments, *keywords.values()) if isinstance(value, MUTABLE)]
        if self.seconds:
            signal.setitimer(signal.ITIMER_PROF, self.seconds)
        if self.steps.used:
            self.steps = Steps(self.steps.count)
            self.namespace[STEP] = self.steps.take
        try:
            if not self.loaded:
                self.load()
            result = self.namespace[name](*arguments, **keywords)
            same = [place for place, value in enumerate(given) if value is result]
            outcome = encode(["argument", same[0], given] if same else ["returned", result, given])
        except BaseException as error:
            outcome = _raised(error, given)
        if self.steps.ran_out:
            raise OutOfSteps
        return outcome


def _raised(error: BaseException, given: list[Any]) -> bytes:
    classes = [[kind.__module__, kind.__name__] for kind in type(error).__mro__]
    try:
        return encode(["raised", [classes, error.args, str(error)], given])
    except (Exception, OutOfSteps):  # it may have made an argument too large or too deep
        return encode(["raised", [classes, (), ""], []])
