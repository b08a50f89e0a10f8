"""Reading functions from Python files and from tables."""

import csv
from pathlib import Path

import pytest

import rlhub
from helpers import cli, write, write_lines

MODULE = '''
from __future__ import annotations
import math, os, random
import numpy as np
from collections import Counter, deque
from .sibling import helper

RATE = 0.2
TABLE = {}
TABLE["a"] = 1
open("ran", "w")

class Bad(ValueError): ...
class Point: ...

def _cents(x):
    return math.floor(x * 100)

def tax(price: float) -> int:
    """In cents.

    >>> tax(10)
    200
    """
    if price < 0:
        raise Bad(price)
    return _cents(price * RATE)

def commonest(text): return Counter(text).most_common(1)[0][0]
assert commonest("abb") == "b"

def reads(path): return open(path).read()
def exists(path): return os.path.exists(path)
def rolls(n): return random.randrange(n)
def averages(xs): return np.mean(xs)
def borrows(x): return helper(x)
def looks_up(key): return TABLE[key]
def builds(x): return Point()
def applies(f): return f(1)
def priced(order): return order.price
ghost.value = 1
def haunted(x): return ghost.value + x
def constant(): return 1
def imports_late(x):
    import time
    return time.time() + x
'''


def test_only_self_contained_functions_are_taken_and_none_is_run():
    write("project/money.py", MODULE)
    write("project/old.py", "print 'x'")
    for other in ("project/tests/helpers.py", "project/test_it.py", "project/env/lib/site.py"):
        write(other, "def other(x): return x + 1")
    write("project/env/pyvenv.cfg", "")
    tax, commonest = rlhub.tasks("mutation", data="project")
    assert (tax.id, commonest.id) == ("money.py:tax", "money.py:commonest") and not Path("ran").exists()
    namespace = {}
    exec(tax.data["program"], namespace)
    assert namespace["tax"](10) == 200 and namespace.keys().isdisjoint({"os", "np", "Counter", "commonest"})
    assert (tax.data["asserts"], commonest.data["asserts"]) == (
        ["assert tax(10) == 200"],
        ["assert commonest('abb') == 'b'"],
    )
    [task] = rlhub.tasks("code", data="project")
    assert task.messages[0]["content"].count("def commonest(text):") == 1 and "most_common" not in str(task.messages)
    said = cli("tasks", "mutation", "--data", "project").stderr
    assert "old.py is left out (SyntaxError" in said and "2 functions are self-contained; left out: " in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_file_saved_on_windows_gives_the_same_tasks(encoding):
    source = f"# coding: {encoding.removesuffix('-sig')}\ndef greet(name):\n    return 'é' + name\n"
    write("a/my.py", source.partition("\n")[2])
    Path("my.py").write_bytes(source.replace("\n", "\r\n").encode(encoding))
    assert list(rlhub.tasks("mutation", data="my.py")) == list(rlhub.tasks("mutation", data="a"))


ROW = {"task_id": "t", "prompt": 'def f(x):\n    """Add one."""\n', "canonical_solution": "    return x + 1\n"}
ROW |= {"entry_point": "f", "test": "def check(g):\n    assert g(1) == 2\n"}


def test_a_spreadsheet_gives_the_tasks_of_json_lines():
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Problems"], [name.upper() for name in ROW], ROW.values(), []])
    for env in ("mutation", "code"):
        assert list(rlhub.tasks(env, data="rows.csv")) == list(rlhub.tasks(env, data=write_lines("rows.jsonl", [ROW])))


@pytest.mark.parametrize(
    ("env", "change", "message"),
    [
        ("code", {"canonical_solution": "    return ("}, "row 1: SyntaxError"),
        ("code", {"entry_point": "g"}, "defines no function g"),
        ("code", {"test": None}, "t has no hidden tests"),
        ("code", {"test": "x = 1"}, "the test column holds no test"),
        ("code", {"plus_input": [1]}, "list of argument lists"),
        ("mutation", {"canonical_solution": None}, "no canonical_solution"),
        ("mutation", {"canonical_solution": "    pass"}, "anything to mutate"),
    ],
)
def test_a_bad_row_is_refused_with_its_cause(env, change, message):
    with pytest.raises(rlhub.UsageError, match=message):
        list(rlhub.tasks(env, data=write_lines("rows.jsonl", [ROW | change])))


def test_no_prompt_gives_the_answer_away_and_both_environments_hold_out_the_same_functions():
    for task in rlhub.tasks("code"):
        assert "assert" not in str(task.messages) and task.data["program"] not in task.messages[0]["content"]
    assert not any("assert " in task.data["program"] for task in rlhub.tasks("mutation"))
    held_out = [[task.id for task in rlhub.tasks(env, "test")] for env in ("code", "mutation")]
    assert held_out[0] == held_out[1] and len(held_out[0]) > 5
