"""The mutation engine, and the values that cross between a test and its function. No model's code runs here."""

import ast
import re
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from http import HTTPStatus

import pytest
from hypothesis import given, strategies as st

import rlhub
from rlhub_mutation.inside.mutants import compiled, mutant_source
from rlhub_mutation.inside.values import decode, encode


def sources(program, most=1000, seed=0):
    return [mutant_source(program, mutant.number) for mutant in compiled(program, most, seed)[1]]


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("a + b", ["a - b"]),
        ("a //= b", ["a /= b"]),
        ("a < b == c", ["a <= b == c", "a >= b == c", "a < b != c"]),
        ("a and (not b)", ["a or not b", "a and b"]),
        ("x = -a", ["x = a"]),
        ("x = 5", ["x = 6", "x = 4", "x = 0"]),
        ("x = 1", ["x = 2", "x = 0"]),
        ("x = f(True, 'a', '')", ["x = f(False, 'a', '')", "x = f(True, '', '')"]),
        ("for a in b:\n    break", ["for a in b:\n    continue"]),
        ("def f():\n    return a", ["def f():\n    return"]),
        ("import a.b\n@c(1)\ndef f(x: L[1]) -> L[2]:\n    'words'\n    return None", []),
    ],
)
def test_each_operator(program, expected):
    assert sources(program) == expected


def test_mutants_differ_from_each_other_and_a_sample_follows_its_seed():
    for task in rlhub.tasks("mutation"):
        program = task.data["program"]
        own = sources(program)
        assert own and len({*own, ast.unparse(ast.parse(program))}) == len(own) + 1
    program = "x = [" + ", ".join(map(str, range(100))) + "]"
    assert sources(program, 9) == sources(program, 9) != sources(program, 9, seed=1) and len(sources(program, 9)) == 9


KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.fractions() | st.dates()
ATOMS = KEYS | st.floats() | st.complex_numbers() | st.decimals() | st.datetimes() | st.timedeltas() | st.times()
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.lists(inner).map(deque)
        | st.dictionaries(KEYS, inner)
        | st.dictionaries(KEYS, inner).map(OrderedDict)
    ),
    max_leaves=12,
)


@given(VALUES)
def test_data_crosses_unchanged(value):
    assert re.sub(", fold=1", "", repr(value)) == repr(decode(encode(value)))


def test_other_kinds_cross_as_their_data():
    point = namedtuple("Point", "x y")(1, [2])
    for value in (
        point,
        {1, 2},
        frozenset("a"),
        Counter("aab"),
        defaultdict(list, a=[1]),
        range(3),
        {1: 2}.keys(),
        int,
    ):
        assert repr(decode(encode(value))) == repr(value)
    assert repr(decode(encode([HTTPStatus.OK, re.match("a", "a")]))) == "[200, <Match>]"
    endless = decode(encode(iter(int, 1)))
    with pytest.raises(OverflowError, match="first 10,000 items"):
        list(endless)
