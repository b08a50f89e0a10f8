"""The policy writes tests for a function. It never sees the mutants."""

import ast
from collections.abc import Iterator, Mapping

from rlhub import Baseline, Episode, Score, Task, UsageError

from .inside.mutants import changes
from .jobs import MUTATE
from .problems import CodeEnvironment, Problem
from .reward import Incremental, MutantKills, is_done, play, verdict

_REFERENCE_TESTS = 3
_RULES = (
    "`{name}` is already imported. Use bare asserts, pytest or unittest. Write each expected value out; do not compute "
    "it. Every call should catch a bug that the earlier ones miss. The limit on tests is {most}."
)
_ONE_AT_A_TIME = (
    "Give one test now, with any imports that it needs; you will be told how it did. Reply DONE when you have no more."
)


class Mutation(Incremental, CodeEnvironment):
    """Write few tests that catch many bugs in a function.

    Without --data, the functions are built in. --data takes HumanEval, HumanEval+ or MBPP+, a table with their columns,
    or a Python file or folder.
    """

    one_test_a_turn: bool = False
    """Ask for tests one by one, and say after each how it did."""
    show_solution: bool = True
    """Show the function's body. Hide it when the tests are to judge other solutions."""

    @property
    def single_turn(self) -> bool:
        return not self.one_test_a_turn

    def load(self) -> Iterator[Task]:
        empty = True
        for problem in self.problems():
            if not problem.program:
                raise UsageError(f"{problem.id or problem.entry_point} has no canonical_solution to test; add one")
            if any(changes(ast.parse(problem.program))):
                empty = False
                yield self.task_of(
                    problem, self._prompt(problem), asserts=problem.asserts[: min(_REFERENCE_TESTS, self.max_tests)]
                )
        if empty:
            raise UsageError(f"no function in {self.data} has anything to mutate; add some")

    def default_reward(self) -> MutantKills:
        return MutantKills(**{name: getattr(self, name) for name in Incremental.model_fields})

    def step(self, episode: Episode) -> str | None:
        if is_done(episode.turns[-1]) or len(episode.turns) >= self.max_tests:
            return None
        _, matrix = play(self, episode.turns, episode.task.data["program"], episode.task.data["entry_point"])
        if len({mutant for row in matrix.rows if not row.logic for mutant in row.kills}) == len(matrix.mutants):
            return None
        said = "; ".join(verdict(row) for row in matrix.rows[: self.max_tests] if row.part == len(episode.turns) - 1)
        return f"Result: {said}. Give the next test, or reply DONE." if said else None

    def reference(self, task: Task) -> str | list[str] | None:
        if not (asserts := task.data["asserts"]):
            return None
        return (
            [*map(self.answer.wrap, asserts), "DONE"] if self.one_test_a_turn else self.answer.wrap("\n".join(asserts))
        )

    def baselines(self) -> Mapping[str, Baseline]:
        def not_none(episode: Episode) -> list[str]:
            """Needs a valid input, and no idea of the result."""
            name = episode.task.data["entry_point"]
            nodes = ast.walk(ast.parse("\n".join(episode.task.data["asserts"][:1])))
            calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == name]
            test = f"assert {ast.unparse(calls[0]) if calls else name} is not None"
            return ["DONE" if episode.turns else self.answer.wrap(test)]

        return {
            "assert True": lambda episode: ["DONE" if episode.turns else self.answer.wrap("assert True")],
            "one call is not None": not_none,
        }

    def measure(self, episode: Episode, score: Score) -> dict[str, float | tuple[float, float]]:
        parts = {name.rpartition(".")[2]: value for name, value in score.parts.items()}
        if score.status == "ok" and "mutation_score" not in parts:  # another reward is in use
            return {}
        scores = ["mutation_score", *["killable_mutation_score"] * bool(episode.task.data["inputs"])]
        tests = parts.get("tests", 0)
        return {name: parts.get(name, 0.0) for name in scores} | {
            "suite_length": (tests, bool(tests)),
            "test_pass_rate": (parts.get("passed", 0), tests),
        }

    def lock(self) -> dict[str, str]:
        return {"python": self.sandbox.python(MUTATE)}

    def _prompt(self, problem: Problem) -> str:
        shown = [problem.shown()] if not (self.show_solution and problem.is_code) else []
        shown += [self.answer.wrap(problem.program)] * self.show_solution
        rules = " ".join(
            [_RULES.format(name=problem.entry_point, most=self.max_tests), *[_ONE_AT_A_TIME] * self.one_test_a_turn]
        )
        return "\n\n".join(["Write tests for this Python function.", *shown, rules])
