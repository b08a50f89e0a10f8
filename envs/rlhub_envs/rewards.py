"""The built-in rewards. Each compares the whole answer, so an answer that only contains the right one is wrong."""

import re
import unicodedata
from contextlib import suppress
from fractions import Fraction
from typing import Any

from pydantic import Field, field_validator

from rlhub import Fenced, Invalid, Reward
from rlhub.conversion import Mark, as_text, number_in, parse_json

_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)


class Exact(Reward):
    """The answer is the text in the answer column, apart from spacing and letter case."""

    ignore_case: bool = True
    """Whether `paris` matches `Paris`."""

    def __call__(self, parsed: str, answer: Any) -> bool:
        if isinstance(answer, float):  # pandas writes 2.0 for 2 in a column with gaps
            with suppress(ValueError):
                return number_in(parsed, ".") == number_in(answer)
        if answer is None or not (expected := self._normal(as_text(answer))):
            raise ValueError("the answer column is empty")
        if self._normal(parsed) == expected:
            return True
        if _NOT_FINITE.fullmatch(parsed):
            raise Invalid(f"{parsed} is no answer")
        return False

    def _normal(self, text: str) -> str:
        text = " ".join(unicodedata.normalize("NFC", text).split())
        return text.casefold() if self.ignore_case else text


class Numeric(Reward):
    """The answer is the number in the answer column.

    Reads 1,234.5, 1e-3 and 3/4. Whole numbers must be equal unless you set a tolerance.
    """

    tolerance: float = Field(0.0, ge=0)
    """The absolute difference allowed."""
    relative_tolerance: float | None = Field(None, ge=0)
    """The difference allowed as a share of the right answer. By default 1e-6, or none for a whole number."""
    decimal_mark: Mark | None = None
    """Of the answer column. Needed only where it has cells like 1,234."""

    def __call__(self, parsed: Fraction, answer: Any) -> bool:
        try:
            expected = number_in(answer, self.decimal_mark)
        except ValueError as error:
            raise ValueError(f"column answer: {error} (see the option decimal_mark)") from None
        share = self.relative_tolerance
        if share is None:
            share = 0.0 if expected.denominator == 1 else 1e-6
        return abs(parsed - expected) <= max(Fraction(str(self.tolerance)), Fraction(str(share)) * abs(expected))


class Regex(Reward):
    """The whole answer matches a pattern: the option, else the pattern column, else the answer column."""

    pattern: str | None = None
    """A Python regular expression for every task."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is no regular expression ({error})") from None
        return pattern

    def __call__(self, parsed: str, pattern: str | None = None, answer: str | None = None) -> bool:
        if not (chosen := self.pattern or pattern or answer):
            raise ValueError("there is no pattern; set env.reward.pattern or add a pattern column")
        return re.fullmatch(chosen, parsed, re.DOTALL) is not None


class Json(Reward):
    """The answer is the JSON value in the answer column, whatever its spacing and key order."""

    def __call__(self, parsed: str, answer: Any) -> bool:
        try:
            expected = parse_json(answer) if isinstance(answer, str) else answer
        except ValueError as error:
            raise ValueError(f"column answer is not JSON: {error}") from None
        fenced = Fenced("json").candidates(parsed, cut=False)
        try:
            given = parse_json(fenced[0] if len(fenced) == 1 else parsed)
        except ValueError as error:
            raise Invalid(f"the answer is not JSON: {error}") from None
        return _same(given, expected)


def _same(given: Any, expected: Any) -> bool:
    """Equality under which true is not 1."""
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(_same(given[key], expected[key]) for key in given)
    if isinstance(given, list) and isinstance(expected, list):
        return len(given) == len(expected) and all(map(_same, given, expected))
    return isinstance(given, bool) == isinstance(expected, bool) and given == expected
