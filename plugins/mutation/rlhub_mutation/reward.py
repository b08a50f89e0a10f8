"""MIST-RL's incremental mutation reward."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice

from pydantic import Field

from rlhub import Episode, Invalid, Reward, Score, Span, Turn, bounded

from .matrix import KillMatrix, Mutating, Row, equivalent, measure
from .problems import ANSWER

FLOOR = -1.0

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")


class Incremental(Mutating):
    broken_penalty: float = Field(0.5, ge=0)
    """For a test that does not pass on the original. It also caps the next one."""
    redundancy_penalty: float = Field(0.02, ge=0)
    """For a first check that kills nothing new."""
    redundancy_growth: float = Field(0.2, ge=0, le=10)
    """That penalty's logarithm rises by this with each check."""
    quality_bonus: float = Field(0.02, ge=0)
    """For a killing test that checks an exact value or an exception. A weaker check gets half."""
    flat_bonus: bool = False
    """Pay that bonus whole, not times the test's share of kills. Spreading kills over more tests then pays."""
    depth_weight: float = Field(0.0, ge=0)
    """A mutant weighs 1, plus this for each branch or loop around it."""

    def values(self, matrix: KillMatrix) -> list[float]:
        """Each test's reward. Every call of the function is a check, so packing them into one test saves nothing."""
        weights = [1 + self.depth_weight * mutant.depth for mutant in matrix.mutants]
        penalties, dead, values = self._penalties(), set[int](), []
        for row in matrix.rows:
            costs = [*islice(penalties, 1 if row.error else max(1, row.calls))]
            new = {} if row.logic else {mutant: call for mutant, call in row.kills.items() if mutant not in dead}
            dead.update(new)
            share = sum(weights[mutant] for mutant in new) / sum(weights) if new else 0.0
            bonus = self.quality_bonus * row.quality * (bool(new) if self.flat_bonus else share)
            idle = sum(costs) - sum(costs[call] for call in set(new.values()))
            values.append(-self.broken_penalty if row.error else share + bonus - idle)
        return values

    def _penalties(self) -> Iterator[float]:
        for place in count():
            yield min(self.broken_penalty, self.redundancy_penalty * math.exp(min(self.redundancy_growth * place, 50)))


class MutantKills(Incremental, Reward):
    """Each test earns the share of mutants that it is the first to kill, and pays for checks that kill nothing new."""

    @bounded(FLOOR, math.inf)
    def __call__(self, episode: Episode, program: str, entry_point: str, inputs: str = "") -> Score:
        sources, matrix = play(self, episode.turns, program, entry_point)
        tests = [row for row in matrix.rows if row.lines]
        if not tests:
            raise Invalid(matrix.rows[0].error if matrix.rows else "it holds no test")
        values = self.values(matrix)
        places = [_line_starts(turn.reply, source) for turn, source in zip(episode.turns, sources, strict=False)]
        credit = []
        for row, value in zip(matrix.rows, values, strict=True):
            starts = places[row.part]
            start, end = (starts[row.lines[0] - 1], starts[row.lines[1]]) if row.lines else (0, None)
            credit.append(Span(row.part, start, end or len(episode.turns[row.part].reply), value))
        killed, size = matrix.killed, len(matrix.mutants)
        parts = {"mutation_score": len(killed) / size, "mutants": size, "tests": len(tests)}
        parts["passed"] = sum(not (row.error or row.surplus) for row in tests)
        if inputs and len(same := equivalent(self, program, entry_point, inputs)) < size:
            parts["killable_mutation_score"] = len(killed - same) / (size - len(same))
        notes = [f"test {number}: {verdict(row)}" for number, row in enumerate(matrix.rows[: self.max_tests], 1)]
        return Score(max(FLOOR, sum(values)), parts=parts, credit=credit, feedback="\n".join(notes))


def play(options: Mutating, turns: Sequence[Turn], program: str, entry_point: str) -> tuple[list[str], KillMatrix]:
    """The code of each turn, and what it kills. Among several turns, one without code is only a broken test."""
    turns = turns[:-1] if len(turns) > 1 and is_done(turns[-1]) else turns
    sources = []
    for turn in turns:
        try:
            sources.append(ANSWER.parse(turn))
        except Invalid:
            if len(turns) == 1:
                raise
            sources.append("")
    return sources, measure(options, program, entry_point, sources, full=False)


def is_done(turn: Turn) -> bool:
    try:
        ANSWER.parse(turn)
    except Invalid:
        return turn.reply.rstrip(" \t\r\n.!*`").lower().endswith("done")
    return False


def verdict(row: Row) -> str:
    if row.error:
        return f"it does not pass on the correct function ({row.error})"
    if row.logic:
        return f"it passes, but earns nothing, since {row.logic}"
    return f"it catches {len(row.kills) or 'no'} new bug{'s' * (len(row.kills) != 1)}"


def _line_starts(reply: str, source: str) -> list[int]:
    """Where each line of the source begins in the reply, and where the last ends. It may have been dedented."""
    lines, own = _LINE.findall(reply), _LINE.findall(source.rstrip())[:-1]
    text = "\n".join(map(str.strip, lines))
    first = text.count("\n", 0, max(0, text.rfind("\n".join(["", *map(str.strip, own), ""])) + 1))
    return [0, *accumulate(map(len, lines)), *[len(reply)] * len(own)][first:]
