"""Some code cannot be stopped from within. A job says what it is about to run, so its death has a culprit."""

import signal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlhub_envs.sandbox.inside.job import Job

PROGRAM, REPLY = "program", "reply"
"""Stages whose failure is the data's fault, and the reply's."""


class Progress:
    def __init__(self, job: "Job", fatal: dict[str, str]) -> None:
        self._job, self._fatal = job, fatal

    def begin(self, stage: str, seconds: float = 0) -> str | None:
        """Returns why an earlier attempt died in this stage, if one did. Past `seconds` of CPU time this one dies."""
        self._job.emit(stage)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        return self._fatal.get(stage)

    def finish(self, **result: Any) -> None:
        self._job.emit(result)
