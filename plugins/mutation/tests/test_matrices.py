"""Kill matrices against a plain oracle, and canonical solutions, on public and built-in data."""

import ast
import json

import pytest

import rlhub
from helpers import busy_machine, fenced
from rlhub_envs.sandbox import Sandbox
from rlhub_mutation import kill_matrix
from rlhub_mutation.tables import read_problems

pytestmark = pytest.mark.sandbox

FILES = ["HumanEval", "HumanEvalPlus", "HumanEvalPlus-Mini", "MbppPlus"]
SANDBOX = Sandbox(engine="bubblewrap")
# One process for each mutant: its source and the tests in one namespace, with nothing but a timer around them.
ORACLE = """
import json, os, random, signal, sys
program, tests = json.load(sys.stdin)
verdicts, sys.stdout = sys.stdout, open(os.devnull, "w")
signal.signal(signal.SIGPROF, lambda *_: sys.exit())
for test in tests:
    try:
        signal.setitimer(signal.ITIMER_PROF, 2 if "def check" in test else 0.15)
        random.seed(0)
        exec(program + "\\n" + test, {})
        signal.setitimer(signal.ITIMER_PROF, 0)
        print("passed", file=verdicts, flush=True)
    except BaseException:
        print("failed", file=verdicts, flush=True)
"""


def suites(path):
    """Each problem, with its own tests one by one."""
    with rlhub.files.open_text(path) as file:
        rows = [json.loads(line) for line in file]
    for row, problem in zip(rows, read_problems(str(path)), strict=True):
        if "assertion" in row:
            asserts = [node for node in ast.parse(row["assertion"]).body if isinstance(node, ast.Assert)]
            yield problem, [f"import math, sys\n{ast.unparse(node)}" for node in asserts]
        else:
            yield problem, problem.asserts[:20] or [problem.tests]


def matrix_of(problem, tests):
    return kill_matrix(problem.program, problem.entry_point, "\n".join(tests), sandbox=SANDBOX)


def failing(program, tests):
    verdicts = SANDBOX.run(ORACLE, json.dumps([program, tests])).stdout.split()
    return [verdict == "failed" for verdict in verdicts]


@pytest.mark.parametrize("name", ["HumanEval", "HumanEvalPlus", "MbppPlus"])
def test_kill_matrices_equal_the_oracles(public_data, name):
    cells, wrong = 0, []
    for problem, tests in suites(public_data / f"mutation/{name}.jsonl.gz"):
        matrix = matrix_of(problem, tests)
        broken = failing(problem.program, tests)
        assert [bool(row.error) for row in matrix.rows] == broken, problem.id
        for mutant in range(len(matrix.mutants)):
            fails = failing(matrix.source(mutant), tests)
            cells += len(fails)
            if [mutant in row.kills for row in matrix.rows] != [
                a and not b for a, b in zip(fails, broken, strict=True)
            ]:
                wrong.append((problem.id, mutant, fails, [mutant in row.kills for row in matrix.rows]))
    assert wrong == [] and cells > 4000


@pytest.mark.parametrize("name", ["HumanEval", "HumanEvalPlus", "MbppPlus"])
def test_kill_matrices_are_the_same_on_a_saturated_machine(public_data, name):
    problems = list(suites(public_data / f"mutation/{name}.jsonl.gz"))
    first = [matrix_of(*problem) for problem in problems]
    with busy_machine():
        second = [matrix_of(*problem) for problem in problems]
    assert [[set(row.kills) for row in own.rows] for own in first] == [
        [set(row.kills) for row in own.rows] for own in second
    ]


@pytest.mark.parametrize("name", FILES)
def test_every_canonical_solution_passes_and_a_stub_does_not(public_data, name):
    data = public_data / f"mutation/{name}.jsonl.gz"
    assert_only_solutions_pass(data, 196 if name == "MbppPlus" else 82)


def test_so_it_is_with_the_built_in_functions():
    assert_only_solutions_pass(None, 112)


def assert_only_solutions_pass(data, count):
    groups = [
        {"task": task.id, "replies": fenced(task.data["program"], f"def {task.data['entry_point']}(*a): return a[0]")}
        for task in rlhub.tasks("code", data=data)
    ]
    scored = rlhub.score("code", groups, data=data)
    assert len(scored) == count and [g.task.id for g in scored if [s.value for s in g.scores] != [1, 0]] == []


def test_every_built_in_reference_is_plain_passes_and_kills_most_mutants():
    tasks = list(rlhub.tasks("mutation"))
    groups = [{"task": task.id, "replies": fenced("\n".join(task.data["asserts"]))} for task in tasks]
    scores = [group.scores[0] for group in rlhub.score("mutation", groups)]
    assert len(scores) >= 100 and all(score.value > 0.5 and score.parts["passed"] == 3 for score in scores)
