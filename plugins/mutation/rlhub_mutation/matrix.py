"""Which tests kill which mutants."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import Field

from rlhub import Invalid, Options
from rlhub_envs.sandbox import Sandbox

from .inside.mutants import mutant_source
from .jobs import MUTATE, complete

MAX_TESTS = 20


class Mutating(Options):
    sandbox: Sandbox = Field(default_factory=Sandbox)
    """Where code runs, and its limits."""
    max_mutants: int = Field(100, ge=1, le=10_000)
    """A function with more gets a seeded sample, the same for every reply."""
    max_tests: int = Field(MAX_TESTS, ge=1, le=1000)
    """Later tests are not run, and count as killing nothing."""
    seed: int = 0
    """For the sample of mutants."""


class Mutant(NamedTuple):
    number: int
    line: int
    depth: int


@dataclass
class Row:
    """One test."""

    part: int
    """Which of the sources holds it."""
    lines: Sequence[int] | None = None
    """Its first and last. None stands for a whole source that holds no test, or does not compile."""
    error: str | None = None
    """Why it does not pass on the original."""
    logic: str | None = None
    """Why it is not plain."""
    surplus: bool = False
    quality: float = 0.0
    calls: int = 0
    kills: dict[int, int] = field(default_factory=dict)
    """For each mutant that it kills, by its place in the list, the first call at which that one differs."""


@dataclass
class KillMatrix:
    program: str
    mutants: list[Mutant]
    rows: list[Row]

    @property
    def killed(self) -> set[int]:
        return {mutant for row in self.rows for mutant in row.kills}

    def source(self, mutant: int) -> str:
        return mutant_source(self.program, self.mutants[mutant].number)


def kill_matrix(program: str, entry_point: str, suite: str, **options: Any) -> KillMatrix:
    """Runs every test against every mutant. Keyword arguments are `sandbox`, `max_mutants`, `max_tests` and `seed`."""
    return measure(Mutating.from_options(options), program, entry_point, [suite], full=True)


def measure(options: Mutating, program: str, entry_point: str, sources: list[str], *, full: bool) -> KillMatrix:
    """Unless `full`, a mutant meets no more tests after its first kill."""
    request = _request(options.max_mutants, options.seed, program, entry_point)
    found = complete(
        options.sandbox, MUTATE, request | {"sources": sources, "max_tests": options.max_tests, "full": full}
    )
    rows = [Row(**row | {"kills": dict(row.get("kills", ()))}) for row in found["tests"]]
    return KillMatrix(program, [Mutant(*mutant) for mutant in found["mutants"]], rows)


def equivalent(options: Mutating, program: str, entry_point: str, inputs: str) -> frozenset[int]:
    """The mutants that none of EvalPlus's inputs tells from the original. None is named if that takes too long."""
    return _equivalent(options.sandbox, options.max_mutants, options.seed, program, entry_point, inputs)


@lru_cache(4096)
def _equivalent(sandbox: Sandbox, most: int, seed: int, program: str, entry_point: str, inputs: str) -> frozenset[int]:
    try:
        found = complete(sandbox, MUTATE, _request(most, seed, program, entry_point) | {"inputs": inputs})
    except Invalid:
        return frozenset()
    return frozenset(found["equivalent"])


def _request(most: int, seed: int, program: str, entry_point: str) -> dict[str, Any]:
    return {"program": program, "entry_point": entry_point, "max_mutants": most, "seed": seed}
