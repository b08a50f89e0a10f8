"""The formula, the styles of test that it takes, and an episode of several turns."""

import math

import pytest
from hypothesis import given, strategies as st

import rlhub
from helpers import cli, fenced, read_lines, write, write_lines
from rlhub_mutation.matrix import KillMatrix, Mutant, Row
from rlhub_mutation.reward import Incremental

PROGRAM = """
LIMIT = 10

class TooBig(ValueError):
    pass

def scale(xs, by=2):
    if by > LIMIT:
        raise TooBig("too big")
    return [x * by + 0.5 for x in xs]

def push(xs, x):
    xs[0].append(x + 1)
    return xs

def evens(n):
    yield from range(0, n, 2)
"""


def row(*kills, **more):
    return Row(0, (1, 1), **{"quality": 1, "calls": 1, "kills": dict.fromkeys(kills, 0)} | more)


def values(rows, depths=(0,) * 10, **options):
    return Incremental(**options).values(KillMatrix("", [Mutant(0, 1, depth) for depth in depths], rows))


def test_the_worked_example():
    rows = [row(*range(6)), row(0, 1), row(5, 6, 7), row(8, 9, error="it fails")]
    rows[-1].kills = {}
    assert values(rows, flat_bonus=True) == pytest.approx([0.62, -0.0244, 0.22, -0.5], abs=1e-4)
    assert sum(values(rows, flat_bonus=True)) == pytest.approx(0.3156, abs=1e-4)
    assert values(rows) == pytest.approx([0.612, -0.0244, 0.204, -0.5], abs=1e-4)


def test_the_penalty_grows_to_its_cap_and_depth_weighs():
    assert values([row()] * 20) == pytest.approx([-min(0.5, 0.02 * math.exp(0.2 * t)) for t in range(20)])
    assert values([row(1, quality=0)], depths=[0, 2], depth_weight=0.25) == [0.6]


@given(st.lists(st.sets(st.integers(0, 9)), min_size=1, max_size=8))
def test_one_test_of_many_calls_earns_what_as_many_tests_do(kills):
    first_calls = {mutant: call for call, own in reversed(list(enumerate(kills))) for mutant in own}
    packed = Row(0, (1, 1), quality=1, calls=len(kills), kills=first_calls)
    total = sum(values([row(*own) for own in kills]))
    assert values([packed]) == [pytest.approx(total)] and total <= values([row(*first_calls)])[0] + 1e-9


def scored(*replies, name="scale", **options):
    group = {"task": f"my.py:{name}", "replies": list(replies)}
    settings = {f"env.{key}": value for key, value in options.items()}
    return rlhub.score("mutation", [group], data=write("my.py", PROGRAM), overrides=settings)[0].scores


SAME_TWO_CHECKS = [
    "assert scale([3]) == [6.5]\ntry:\n    scale([], 11)\n    assert False\nexcept TooBig:\n    pass",
    """
    import sys, os
    sys.path.insert(0, os.path.dirname(__file__))
    import pytest
    from your_module import scale, TooBig

    def test_value():
        '''A docstring.'''
        result = scale([3])
        expected = [6.5]
        assert result == pytest.approx(expected), "got {}".format(result)

    def test_error():
        with pytest.raises(ValueError, match="") as caught:
            scale([], by=11)
        assert caught.type is TooBig

    if __name__ == "__main__":
        sys.exit(pytest.main())
    """,
    """
    import unittest
    from typing import List
    import solution

    class ScaleTests(unittest.TestCase):
        cases = [([3], [6.5])]

        def setUp(self):
            self.too_big = solution.LIMIT + 1

        def check(self, got: List[float], wanted):
            self.assertEqual(sorted(got), sorted(wanted), f"got {got}")

        def test_value(self):
            for xs, wanted in self.cases:
                with self.subTest(xs=xs):
                    self.check(solution.scale(xs), wanted)

        def test_value(self):
            self.assertRaises(ValueError, scale, [], self.too_big)

    unittest.main()
    """,
    """
    import math
    from pytest import fixture, mark, param, raises

    @fixture
    def nothing():
        yield []

    class TestScale:
        @mark.parametrize("x, wanted", [param(3, 6 + 1 / 2, id="one")])
        def test_value(self, x, wanted):
            [got] = scale([x])
            assert math.isclose(got, wanted) and abs(got - wanted) < 1e-9

        def test_error(self, nothing):
            with raises(TooBig):
                scale(nothing, 11)
    """,
    """
    import pytest
    result = scale([3])
    assert result == [6.5]
    with pytest.raises(TooBig):
        scale([], 11)
    print("all passed")
    """,
]


@pytest.mark.sandbox
def test_every_style_earns_the_same():
    scores = scored(*fenced(*SAME_TWO_CHECKS))
    assert [score.feedback for score in scores] == ["test 1: it catches 11 new bugs\ntest 2: it catches 1 new bug"] * 5
    assert [score.value for score in scores] == [pytest.approx(12 / 15 * 1.02)] * 5


CLASS = "from unittest import TestCase, TextTestRunner, main\nclass T(TestCase):\n"
ONE_CHECK = [
    CLASS + "    def test_it(self): self.assertEqual(scale([3]), [6.5], 'for {}'.format(3))\nmain()",
    CLASS + "    def setUp(self): super().setUp()\n    def test_it(self): assert scale([3]) == [6.5]",
    CLASS + "    def test_it(self): assert scale([3]) == [6.5]\nsuite = T('test_it')\nTextTestRunner().run(suite)",
    "class TestIt(object):\n    @staticmethod\n    def test_it(): assert scale([3]) == [6.5]",
    "import pytest\n@pytest.mark.timeout(1)\ndef test_it(): assert scale([3]) == [6.5]\nfor test in [test_it]: test()",
    "def test_case(xs, wanted): assert scale(xs) == wanted\ntest_case([3], [6.5])",
    "def test_it():\n    def check(xs, wanted): assert scale(xs) == wanted\n    check([3], [6.5])",
    "def test_it():\n    main = [3]\n    kept = main[:]\n    assert scale(main) == [6.5] and main == kept",
    "assert list(map(scale, [[3]])) == [[6.5]]",
    "if scale([3]) != [6.5]:\n    raise AssertionError('no')",
]


@pytest.mark.sandbox
def test_common_idioms_are_plain_and_one_test_spoils_no_other():
    assert [score.feedback for score in scored(*fenced(*ONE_CHECK))] == ["test 1: it catches 11 new bugs"] * 10
    sibling = "    @undefined\n    def test_a(self): pass\n    def test_b(self): assert scale([3]) == [6.5]"
    [score] = scored(*fenced(CLASS + sibling))
    assert [span.value for span in score.credit] == pytest.approx([-0.5, 11 / 15 * 1.02])


@pytest.mark.sandbox
def test_weak_checks_get_half_the_bonus_and_none_gets_none():
    suites = ["assert scale([3]) == [6.5]", "assert 6.5 in scale([3])", "def test_it():\n    scale([3])"]
    bonuses = [score.value / score.parts["mutation_score"] for score in scored(*fenced(*suites))]
    assert bonuses == pytest.approx([1.02, 1.01, 1])


@pytest.mark.sandbox
def test_changes_to_arguments_and_generators_are_seen():
    suite = "def test_it():\n    inner = []\n    xs = [inner]\n    assert push(xs, 1) is xs\n    assert inner == [2]"
    assert scored(*fenced(suite), name="push")[0].value > 5 / 6  # all but xs[-1], which is the same list
    assert scored(*fenced("assert list(evens(5)) == [0, 2, 4]"), name="evens")[0].parts["mutation_score"] == 1


@pytest.mark.sandbox
@pytest.mark.parametrize(("indent", "newline"), [("", "\n"), ("  ", "\r\n")])
def test_credit_covers_each_tests_own_text(indent, newline):
    tests = [
        "def test_é():\n    assert scale([3]) == [6.5]\n",
        "assert scale([3]) == [0]\n",
        "assert scale([]) == []\n",
    ]
    reply = f"<think>\n{tests[1]}</think>Here:\n```python\n\n# one\n{tests[0]}\n{tests[1]}{tests[2]}```\nDone."

    def spelt(text):
        return "".join(indent + line + newline for line in text.splitlines())

    [score] = scored(reply := spelt(reply))
    assert [reply[span.start : span.end] for span in score.credit] == [*map(spelt, tests)]
    assert sum(span.value for span in score.credit) == pytest.approx(score.value) and score.credit[1].value == -0.5
    assert score.credit[0].start > reply.index("Here")


@pytest.mark.sandbox
def test_one_test_a_turn_earns_what_the_whole_suite_does():
    tests = ["assert scale([3]) == [6.5]", "assert scale([3]) == [6.5]", "assert scale([1], 10) == [10.5]"]
    [whole] = scored(*fenced("\n".join(tests)))
    turns, babbling, silent = scored(
        [*fenced(*tests), "DONE"], [*fenced(tests[0]), "Hm."], ["Done."], one_test_a_turn=True
    )
    assert turns.value == whole.value and [span.turn for span in turns.credit] == [0, 1, 2]
    assert babbling.credit[1].value == -0.5 and silent.status == "invalid"


@pytest.mark.sandbox
def test_the_policy_hears_how_each_test_did_until_no_mutant_is_left(server):
    replies = iter(
        fenced("assert list(evens(0)) == [1]", "assert list(evens(1)) == [0]", "assert [*evens(5)] == [0, 2, 4]")
    )
    server.answer = lambda request: next(replies)
    data, options = (
        write("my.py", PROGRAM[PROGRAM.index("def evens") :]),
        {"env.one_test_a_turn": True, "eval.split": "all"},
    )
    rlhub.evaluate("mutation", data=data, model="m", base_url=server.url, overrides=options)
    heard = [message["content"] for message in server.requests[-1]["messages"][2::2]]
    assert len(server.requests) == 3 and "does not pass" in heard[0] and "it catches 3 new bugs" in heard[1]


@pytest.mark.sandbox
def test_mutants_that_no_input_tells_apart_are_reported_separately():
    problem = {"task_id": "t", "prompt": "def top(a, b):\n", "canonical_solution": "    return a if a > b else b\n"}
    data = write_lines("plus.jsonl", [problem | {"base_input": [[1, 2], [2, 1], [3, 3]]}])
    [group] = rlhub.score("mutation", [{"task": "t", "replies": fenced("assert top(1, 2) == 2")}], data=data)
    assert group.scores[0].parts.items() >= {("mutation_score", 2 / 3), ("killable_mutation_score", 1)}


@pytest.mark.sandbox
def test_the_demo_recipe_runs(tiny_model):
    small = ["warm_start.steps=1", "sampling.max_tokens=4", "eval.limit=2", "eval.samples=1"]
    cli("train", "mutation/demo", "--model", tiny_model, "--steps", 1, "--out", "run", *(f"--set={s}" for s in small))
    assert [line["phase"] for line in read_lines("run/metrics.jsonl")] == [
        "eval",
        "warm_start",
        "eval",
        "train",
        "eval",
    ]
