"""Runs a suite against a program and its mutants.

A test first runs on the original, which records its calls. A mutant that answers those calls alike survives unseen,
so only behaviour can give one away.
"""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import runner
from .expressions import NotPlain
from .guests import Channel, Gone, Guests
from .mutants import compiled
from .plain import quality
from .progress import PROGRAM, REPLY, Progress
from .stand_ins import Interface
from .steps import OutOfSteps
from .subject import Subject
from .suite import Test, split

if TYPE_CHECKING:
    from rlhub_envs.sandbox.inside.job import Job

TEST_SECONDS = 2.0
_SECONDS_WITH_A_MUTANT = 4 * TEST_SECONDS
"""Far more, so that a test cannot gain kills by running close to its limit."""
_ORIGINAL = 10**6, TEST_SECONDS
"""The steps and seconds for one call."""
_CALL, _VERDICT = b"c", b"v"


def allowance(steps: int, seconds: float) -> tuple[int, float]:
    """For one call of a mutant, where the original took at most these steps and seconds."""
    return 10 * steps + 10_000, 50 * seconds + 0.2  # the time is a backstop, well beyond what those steps take


@dataclass
class _Run:
    error: str | None = None
    calls: list[tuple[bytes, bytes]] = field(default_factory=list)
    steps: int = 0
    seconds: float = 0.0


class Kills:
    def __init__(self, job: "Job", progress: Progress, request: dict[str, Any]) -> None:
        self.job, self.progress, self.request = job, progress, request
        progress.begin(PROGRAM)
        self.original, self.mutants = compiled(request["program"], request["max_mutants"], request["seed"])
        self.interface = Interface(self.original, request["entry_point"])
        self.tests: list[Test] = []

    def run(self) -> None:
        self.progress.begin(REPLY)
        rows = [row for part, source in enumerate(self.request["sources"]) for row in self._read(part, source)]
        alive = set(range(len(self.mutants)))
        # Plain tests first: once a guest has run, it could meddle with their verdicts.
        for row in sorted((row for row in rows if "test" in row), key=lambda row: bool(row["logic"])):
            row |= self._measure(row.pop("test"), not row["logic"], sorted(alive))
            if not self.request["full"]:
                alive.difference_update(mutant for mutant, _ in row["kills"])
        self.progress.finish(mutants=[mutant[:3] for mutant in self.mutants], tests=rows)

    def _read(self, part: int, source: str) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        try:
            tests = split(source, self.interface.functions)
            for test in tests[: self.request["max_tests"] - len(self.tests)]:
                try:
                    rows.append({"quality": quality(test, self.interface), "logic": None})
                except NotPlain as reason:
                    rows.append({"logic": str(reason)})
            for number, (row, test) in enumerate(zip(rows, tests, strict=False), len(self.tests)):
                row["test"] = number
                for statement in test.statements:
                    _ = statement.code  # only now, since compiling edits the tree
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return [{"part": part, "error": f"{type(error).__name__}: {error}"[:200]}]
        self.tests += tests[: len(rows)]
        rows += [{"surplus": True} for _ in tests[len(rows) :]]
        found = [row | {"part": part, "lines": test.lines} for row, test in zip(rows, tests, strict=True)]
        return found or [{"part": part, "error": "it holds no test"}]

    def _measure(self, number: int, plain: bool, mutants: list[int]) -> dict[str, Any]:
        """Each kill is a mutant, and the first call at which it differs."""
        play = self._in_this_process if plain else self._in_a_guest

        def on_original(stage: str) -> _Run:
            fatal = self.progress.begin(stage)
            return (
                _Run(fatal) if fatal else self._record(play, number, Subject(self.original, *_ORIGINAL), TEST_SECONDS)
            )

        first = on_original(f"{number} first")
        steps, seconds = allowance(first.steps, first.seconds)
        kills = []
        for index in mutants if first.calls and not first.error else ():
            if self.progress.begin(f"{number} {index}"):
                kills.append((index, 0))
                continue
            code = self.mutants[index].code
            place, endless = first_difference(Subject(code, steps, seconds), first.calls)
            if place is None:
                continue
            if endless or self._record(play, number, Subject(code, steps, seconds), _SECONDS_WITH_A_MUTANT).error:
                kills.append((index, place))
        error = first.error or on_original(f"{number} again").error
        return {"error": error, "calls": len(first.calls), "kills": [] if error else kills}

    def _record(self, play: Callable[..., str | None], number: int, subject: Subject, seconds: float) -> _Run:
        """`seconds` is for each stretch of the test's own code."""
        run = _Run()
        signal.setitimer(signal.ITIMER_PROF, seconds)

        def call(_: str, request: bytes) -> bytes:
            started = time.process_time()
            try:
                run.calls.append((request, subject.call(request)))
            except OutOfSteps as error:
                run.error = str(error)  # the test may swallow it
                raise
            finally:
                signal.setitimer(signal.ITIMER_PROF, seconds)
            run.steps = max(run.steps, subject.steps.used)
            run.seconds = max(run.seconds, time.process_time() - started)
            return run.calls[-1][1]

        error = play(number, call)
        run.error = run.error or error
        return run

    def _in_this_process(self, number: int, call: Callable[[str, bytes], bytes]) -> str | None:
        return runner.run(self.tests[number], self.interface.module(call), plain=True)

    def _in_a_guest(self, number: int, call: Callable[[str, bytes], bytes]) -> str | None:
        channel = self._guests.start()
        try:
            channel.send(b"%d" % number)
            while (message := channel.receive())[:1] == _CALL:
                channel.send(call("", message[1:]))
            return None if message == _VERDICT else message[1:300].decode(errors="replace") or str(Gone())
        except (Gone, OutOfSteps, Exception) as error:
            return str(error) or type(error).__name__

    @cached_property
    def _guests(self) -> Guests:
        """Made during a run on the original, so nothing in a guest's memory says which mutant it meets."""
        return Guests(self.job, self._be_a_guest)

    def _be_a_guest(self, channel: Channel) -> None:
        def call(_: str, request: bytes) -> bytes:
            channel.send(_CALL + request)
            return channel.receive()

        test = self.tests[int(channel.receive())]
        random.seed(0)
        signal.setitimer(signal.ITIMER_PROF, TEST_SECONDS)
        error = runner.run(test, self.interface.module(call), plain=False)
        channel.send(_VERDICT + (error or "").encode(errors="replace"))


def first_difference(subject: Subject, calls: list[tuple[bytes, bytes]]) -> tuple[int | None, bool]:
    """The first of the recorded calls that has another outcome, and whether that one ran out of steps."""
    for place, (request, outcome) in enumerate(calls):
        try:
            if subject.call(request) != outcome:
                return place, False
        except OutOfSteps:
            return place, True
    return None, False
