"""Runs one of the plugin's jobs to its end, and says whose fault it is when it has none."""

import signal
from typing import Any

from rlhub import Invalid
from rlhub_envs.sandbox import Result, Sandbox

from .inside.progress import PROGRAM, REPLY

MUTATE, JUDGE = (f"{__package__}.inside.main:{name}" for name in ("mutate", "judge"))

_LIMITS = {
    "cpu": "ran too long",
    "idle": "waited too long",
    "memory": "took too much memory",
    "output": "wrote too much",
}


def complete(sandbox: Sandbox, job: str, request: dict[str, Any]) -> dict[str, Any]:
    """A job that dies in one test or one mutant runs again, and is told to pass over that one."""
    fatal: dict[str, str] = {}
    spent = 0.0
    while True:
        result = sandbox.call(job, request | {"fatal": fatal})
        stage = result.emitted[-1] if result.emitted else None
        if isinstance(stage, dict):
            return stage
        cause = _cause(result)
        if stage == PROGRAM:
            raise RuntimeError(f"the task's own code does not run ({cause})")
        if result.code == 1 and "Traceback" in result.stderr and not cause.startswith("MemoryError"):
            raise RuntimeError(f"the grader broke down ({cause})")
        if stage in (REPLY, None):
            raise Invalid(cause)
        if (spent := spent + result.seconds) > sandbox.cpu_seconds or stage in fatal:
            raise Invalid(f"the tests take more than {sandbox.cpu_seconds:g} s in all")
        fatal[str(stage)] = cause


def _cause(result: Result) -> str:
    if result.limit or result.code == -signal.SIGPROF:
        return f"it {_LIMITS[result.limit or 'cpu']}"
    return result.stderr.strip().rpartition("\n")[2][:300] or "it crashed"
