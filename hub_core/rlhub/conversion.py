"""Turns answers and table cells into what a reward's annotations ask for."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from .errors import excerpt

MAX_NUMBER_CHARACTERS = 1000
MAX_JSON_DEPTH = 100

Mark = Literal[".", ","]

_SIGN, _EXPONENT = r"[+-]?", r"(?:[eE][+-]?\d{1,3})?"
_NUMBER: dict[Mark, re.Pattern[str]] = {
    ".": re.compile(rf"{_SIGN}(?=\.?\d)(?:\d*|[1-9]\d{{0,2}}(?:[,'’\u00a0\u202f]\d{{3}})+)(?:\.\d*)?{_EXPONENT}"),
    ",": re.compile(rf"{_SIGN}(?:\d+|[1-9]\d{{0,2}}(?:[.'’\u00a0\u202f]\d{{3}})+)(?:,\d+)?{_EXPONENT}"),
}


class DoubtfulPoint(str):
    """A cell like 1.234 from a file with semicolons. Spreadsheets that write those also group thousands with points."""

    PATTERN = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")


def parse_number(text: str, decimal_mark: Mark | None = ".") -> Fraction:
    """A finite decimal number or fraction, exactly. With no mark given, either is read unless that is ambiguous."""
    doubtful = isinstance(text, DoubtfulPoint) or "," in text
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if len(text) <= MAX_NUMBER_CHARACTERS:
        if fraction := re.fullmatch(r"([+-]?\d+) ?/ ?([1-9]\d*)", text):
            return Fraction(int(fraction[1]), int(fraction[2]))
        readings = [
            Fraction(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))
            for mark, pattern in _NUMBER.items()
            if decimal_mark in (mark, None) and pattern.fullmatch(text)
        ]
        if doubtful and len(set(readings)) > 1:
            whole, part = int(max(readings, key=abs)), float(min(readings, key=abs))
            raise ValueError(f"{text!r} could be {whole} or {part}; write it as {whole} or {part:.4f}")
        if readings:
            return readings[0]
    raise ValueError(f"{excerpt(text)} is not a finite number")


def number_in(cell: Any, decimal_mark: Mark | None = None) -> Fraction:
    """The number in a cell, which JSON and Parquet may already have typed."""
    return parse_number(cell, decimal_mark) if isinstance(cell, str) else parse_number(str(cell))


def parse_json(text: str) -> Any:
    """Strict JSON: no NaN, no infinity and no runaway nesting."""

    def finite(literal: str) -> float:
        if not math.isfinite(number := float(literal)):
            raise ValueError(f"{excerpt(literal)} is not a finite number")
        return number

    try:
        value = json.loads(text, parse_constant=finite, parse_float=finite)
        level = [value]
        for _ in range(MAX_JSON_DEPTH + 1):
            nested = [item.values() if isinstance(item, dict) else item for item in level if type(item) in (dict, list)]
            if not (level := [child for children in nested for child in children]):
                return value
    except RecursionError:
        pass
    raise ValueError(f"the JSON is nested more than {MAX_JSON_DEPTH} deep")


def converter(annotation: Any, decimal_mark: Mark | None) -> Callable[[Any], Any]:
    """A function that gives a value the annotated type, or raises ValueError."""
    if annotation in (Parameter.empty, Any, object):
        return lambda value: value
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
    if len(members) == 2 and NoneType in members:
        present = converter(next(member for member in members if member is not NoneType), decimal_mark)
        return lambda value: None if value is None or value == "" else present(value)
    if annotation is str:
        return as_text
    if annotation in (int, float, Fraction, Decimal):
        return lambda value: _number(value, annotation, decimal_mark)
    return _validator(annotation)


def as_text(value: Any) -> str:
    if value is None:
        raise ValueError("it has no value")
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)


def _number(value: Any, kind: type, decimal_mark: Mark | None) -> Any:
    number = number_in(value, decimal_mark)
    if kind is int and number.denominator != 1:
        raise ValueError(f"{excerpt(value)} is not a whole number")
    try:
        return Decimal(number.numerator) / number.denominator if kind is Decimal else kind(number)
    except OverflowError:
        raise ValueError(f"{excerpt(value)} is too large") from None


def _validator(annotation: Any) -> Callable[[Any], Any]:
    from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    try:
        adapter = TypeAdapter(annotation, config=config)
    except PydanticUserError:  # a model or dataclass brings its own config
        adapter = TypeAdapter(annotation)

    def validate(value: Any) -> Any:
        try:
            result = adapter.validate_python(value)
        except ValidationError as error:
            try:  # the text may spell a list, an object, or a number that a Literal asks for
                result = adapter.validate_python(parse_json(value))
            except (ValueError, TypeError) as second:
                cause = second if isinstance(second, ValidationError) else error
                raise ValueError(f"{excerpt(value)}: {cause.errors()[0]['msg']}") from None
        # A model brings its own config, which lets NaN through.
        json.dumps(adapter.dump_python(result, warnings=False), default=str, skipkeys=True, allow_nan=False)
        return result

    return validate
