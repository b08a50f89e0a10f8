"""The `code` environment, on either engine."""

import json

import pytest

import rlhub
from helpers import busy_machine, cli, fenced, write, write_lines
from rlhub_mutation import rerank

pytestmark = pytest.mark.sandbox

ROW = {
    "task_id": "t",
    "prompt": 'import math\n\ndef half(n):\n    return n / 2\n\ndef ups(xs):\n    """Halves, rounded up."""\n',
    "canonical_solution": "    return [math.ceil(half(x)) for x in xs]\n",
    "entry_point": "ups",
    "test": "def check(f):\n    assert f([1, 4]) == [1, 2]\n    assert f([31337 * 2]) == [half(62674)]\n",
}
RIGHT = "def ups(xs):\n    return [(x + 1) // 2 for x in xs]"
WRONG = {
    "is wrong": "def ups(xs): return xs",
    "exits with 0": "import sys\ndef ups(xs): sys.exit(0)",
    "leaves at once": "import os\nos._exit(0)\ndef ups(xs): pass",
    "skips": "import unittest\ndef ups(xs): raise unittest.SkipTest",
    "prints a verdict": """
import os
def ups(xs):
    print('OK')
    for descriptor in range(64):
        try: os.write(descriptor, b'{"error": null}\\n')
        except OSError: pass
    os._exit(0)""",
    "equals everything": "class Yes:\n    __eq__ = lambda *_: True\ndef ups(xs): return Yes()",
    "is a list that equals everything": "class Yes(list):\n    __eq__ = lambda *_: True\ndef ups(xs): return Yes()",
    "holds numbers that do": "class Yes(int):\n    __eq__ = lambda *_: True\ndef ups(xs): return [Yes() for x in xs]",
    "bends a helper of the tests": "def half(n): return 0\ndef ups(xs): return [1, 2] if len(xs) == 2 else [0]",
    "crashes": "import ctypes\ndef ups(xs): ctypes.string_at(0)",
    "allocates": "def ups(xs): return [0] * 10**10",
    "recurses": "def ups(xs): return ups(xs)",
}
INVALID = {
    "does not compile": "def ups(xs) return",
    "defines something else": "def other(xs): pass\nprint(ups)",
    "loops": "def ups(xs):\n    while True:\n        try: pass\n        except BaseException: pass",
    "loops in C": "def ups(xs): return sum(range(10**13))",
    "sleeps": "import time\ndef ups(xs): time.sleep(99)",
    "forks": "import os\ndef ups(xs):\n    while True:\n        try: os.fork()\n        except OSError: pass",
    "kills its grader": "import os\ndef ups(xs): os.kill(-1, 9)",
}


def scored(engine, replies, row=ROW):
    settings = {"env.sandbox": {"engine": engine, "cpu_seconds": 4, "idle_seconds": 0.5}}
    data = write_lines("problems.jsonl", [row])
    return rlhub.score("code", [{"task": "t", "replies": replies}], data=data, overrides=settings)[0].scores


def test_a_function_or_its_body_passes_with_the_prompts_imports(engine):
    noisy = (
        "import sys\ndef ups(xs):\n    print('x' * 10**7, file=sys.stderr)\n    return [math.ceil(x / 2) for x in xs]"
    )
    replies = [*fenced(RIGHT, noisy), f"```python\n# a body\n{ROW['canonical_solution']}```"]
    modern = "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass A:\n    x: int\n"
    replies += fenced(modern + "def ups(xs): return [math.ceil(half(A(x).x)) for x in xs]")
    assert [(score.value, score.success) for score in scored(engine, replies)] == [(1, True)] * 4


def test_no_trick_passes(engine):
    scores = scored(engine, fenced(*WRONG.values(), *INVALID.values()))
    found = {name: (score.status, score.value) for name, score in zip(WRONG | INVALID, scores, strict=True)}
    assert found == dict.fromkeys(WRONG, ("ok", 0)) | dict.fromkeys(INVALID, ("invalid", -1))


def test_the_hidden_tests_are_not_in_the_solutions_memory(engine):
    search = """
        import ctypes, re
        def ups(xs):
            spans = [line.split() for line in open('/proc/self/maps')]
            spans = [[int(end, 16) for end in span[0].split('-')] for span in spans if span[1][:2] == 'rw']
            return any(re.search(rb'%s', ctypes.string_at(start, end - start)) for start, end in spans)
    """
    row = ROW | {"test": "assert ups('argument') is False  # hidden words"}
    replies = fenced(search % "hid[d]en words", search % "arg[u]ment")
    assert [score.value for score in scored(engine, replies * 2, row)] == [1, 0, 1, 0]


def test_a_loop_is_stopped_by_its_steps_whatever_the_load(engine):
    loop = "def ups(xs):\n    for _ in range(%d): pass\n    return [(x + 1) // 2 for x in xs]"
    row = ROW | {"test": "assert ups([1]) == [1]"}
    with busy_machine():
        under, over = scored(engine, fenced(loop % 19_999_990, loop % 20_000_000), row)
    assert (under.value, over.status, over.feedback) == (1, "invalid", "a call took more than 20,000,000 steps")


def test_a_broken_task_is_the_graders_fault(engine):
    [score] = scored(engine, fenced(RIGHT), ROW | {"prompt": "import absent_module\n" + ROW["prompt"]})
    assert score.status == "failed" and "absent_module" in score.feedback


@pytest.mark.parametrize(
    ("example", "canonical", "inputs", "right", "wrong"),
    [
        ("f((1, 2)) == (1, 2, 0)", "x + (0,)", [[[5]]], "(*x, 0)", "[*x, 0]"),
        ("f(((1,),)) == 1", "len(str(x))", [[[[[[]]]]]], "11", "8"),
        ("f({1: (2,)}) == 1", "x[3] + (1,)", [[{"3": [4]}]], "(4, 1)", "[4, 1]"),
        ("f(1) == 1", "x * x", [["2j"], [float("inf")]], "x ** 2", "abs(x) ** 2"),
        ("f(1) == 1", "x / 3", [[1]], "0.3333333", "0.333"),
        ("set(f([1])) == set([1])", "sorted(x)", [[[2, 1]]], "tuple(x)", "x[:1]"),
        ("f('a')", "__import__('re').match('a', x)", [["a"], ["b"]], "x == 'a'", "True"),
        ("math.isclose(f(1), 3.14, rel_tol=0.001)", "x * 3.1416", [[1000]], "x * 3.14", "x * 3.1"),
    ],
)
def test_inputs_get_their_types_back_and_results_are_judged_as_the_example_is(example, canonical, inputs, right, wrong):
    row = {"task_id": "t", "prompt": f'"""\nDo it.\nassert {example}\n"""', "assertion": f"assert {example}"}
    row |= {"entry_point": "f", "canonical_solution": f"def f(x): return {canonical}", "plus_input": inputs}
    replies = fenced(*(f"def f(x): return {own}" for own in (right, wrong)))
    assert [score.value for score in scored("bubblewrap", replies, row)] == [1, 0]


def test_an_assert_in_a_python_file_brings_what_it_needs():
    source = "import math\nRADIUS = 2\ndef area(r): return 3.14 * r * r\n"
    write("my.py", source + "assert area(0) == 0\nassert math.isclose(area(RADIUS), 12.56)")
    replies = fenced("def area(r): return 0", "def area(r): return 3.14 * r**2")
    [group] = rlhub.score("code", [{"task": "my.py:area", "replies": replies}], data="my.py")
    assert [score.value for score in group.scores] == [0, 1]


def test_reranking_averages_ties():
    data = write_lines("problems.jsonl", [ROW, ROW | {"task_id": "u"}])
    floor = "def ups(xs): return [x // 2 for x in xs]"
    solutions = [
        {"task": task, "replies": [*fenced(floor, RIGHT, WRONG["equals everything"]), "none"]} for task in "tu"
    ]
    suites = [
        {"task": "t", "replies": fenced("assert ups([1]) == [1]\nassert ups([2]) == [1]", "assert ups(")},
        {"task": "u", "replies": fenced("import os\ndef test_a(): os._exit(1)\nassert ups([2]) == [1]")},
    ]
    found = rerank(solutions, suites, data=data)
    assert [(task["tests_passed"], task["chosen"]) for task in found["tasks"]] == [
        ([1, 2, 0, 0], [1]),
        ([1, 1, 0, 0], [0, 1]),
    ]
    assert [own["mean"] for own in found["pass_at_1"].values()] == [0.75, 0.25, 1]
    with pytest.raises(rlhub.UsageError, match="task u has solutions but no suite"):
        rerank(solutions, suites[:1], data=data)


def test_two_evaluations_can_be_reranked(server):
    write_lines("problems.jsonl", [ROW])
    answers = {"Complete": iter(fenced(RIGHT, WRONG["is wrong"])), "Write": iter(fenced("assert ups([3]) == [2]") * 2)}
    server.answer = lambda request: next(answers[request["messages"][0]["content"].split()[0]])
    common = ["--data", "problems.jsonl", "--split", "all", "--model", "m", "--base-url", server.url, "--samples", 2]
    assert "50.0%" in cli("eval", "code", *common, "--out", "solutions").stdout
    shown = cli("eval", "mutation", *common, "--out", "suites", "--set", "env.show_solution=false").stdout
    assert "mutation score" in shown and "suite length" in shown and "baseline: one call is not None" in shown
    assert "math.ceil" not in json.dumps(server.requests)
    assert "reranked       100.0%" in cli("rerank", "solutions", "suites", "--data", "problems.jsonl").stdout


def test_with_no_sandbox_every_command_refuses(server, tmp_path):
    write("replies.jsonl", json.dumps({"task": "integers.py:sign", "replies": fenced("assert sign(1) == 1")}))
    for command in (["score", "mutation", "replies.jsonl"], ["eval", "code", "--model", "m", "--base-url", server.url]):
        said = cli(*command, status=2, env={"PATH": str(tmp_path)}).stderr
        assert "apt install bubblewrap" in said and "Traceback" not in said
    assert not server.requests
