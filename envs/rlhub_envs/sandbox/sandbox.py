"""The sandbox's options and its two calls."""

import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ConfigDict, Field

from rlhub import Options, RunError, UsageError

from . import engines
from .connection import INSIDE, Connection, Lost

_SCRIPT = f"{INSIDE}.job:run_script"
_CURE = "install Docker and start it, or on Linux install bubblewrap (apt install bubblewrap)"

_idle: dict[tuple[Any, ...], list[Connection]] = defaultdict(list)


@dataclass(frozen=True)
class Result:
    code: int
    """The exit status, or the negative of the signal that ended the job. The code itself can choose it."""
    limit: Literal["cpu", "idle", "memory", "output"] | None = None
    """The limit that stopped the job."""
    stdout: str = ""
    stderr: str = ""
    emitted: list[Any] = field(default_factory=list)
    """What a function run by `call` gave to `job.emit`."""
    seconds: float = 0.0
    """CPU time and idle time."""


class Sandbox(Options):
    """Each process keeps its sandboxes warm, so these are cheap to make and to send to a worker."""

    model_config = ConfigDict(frozen=True)

    engine: Literal["auto", "docker", "bubblewrap"] = "auto"
    """By default Docker where an engine answers, else bubblewrap."""
    image: str | None = None
    """A Docker image with python3, 3.11 or later. By default, this Python and its standard library."""
    memory_mb: int = Field(1024, ge=128, le=2**20)
    """For all of a job's processes and files."""
    processes: int = Field(32, ge=4, le=4096)
    """Processes and threads at once."""
    cpu_seconds: float = Field(20.0, gt=0, le=86_400)
    """For all of a job's processes."""
    idle_seconds: float = Field(2.0, gt=0, le=86_400)
    """For which a job may sleep or block. Waiting for a busy CPU does not count."""
    output_kb: int = Field(1024, ge=1, le=2**15)
    """For each of standard output and standard error."""

    def run(self, source: str, stdin: str = "") -> Result:
        """Runs a Python program."""
        return self.call(_SCRIPT, [source, stdin])

    def call(self, function: str, payload: Any = None) -> Result:
        """Runs your own `MODULE:FUNCTION` with a `Job`, from which it can read the JSON `payload`.

        The module and the others of its package travel as source, and are imported once for all jobs.
        """
        if result := self._attempt(function, payload):
            return result
        control = self._attempt(_SCRIPT, ["", ""])
        if not control or control.code:
            raise RunError("the sandbox starts, but ends on any job; try another sandbox.engine")
        return Result(-9, stderr="the job ended its sandbox")

    def python(self, function: str = _SCRIPT) -> str:
        """The version of Python inside. It starts a sandbox, so call it to be refused early."""
        connection = self._take(function)
        self._idle(function).append(connection)
        return connection.python

    def _attempt(self, function: str, payload: Any) -> Result | None:
        """None if the sandbox ended during the job, and a new one did too."""
        request = json.dumps(payload).encode()
        if len(request) > self.memory_mb * 2**18:
            raise ValueError(f"a job's input is {len(request):,} bytes, over a quarter of the sandbox's memory_mb")
        idle = self._idle(function)
        for attempt in range(2):  # a sandbox may have been ended from outside
            connection = self._start(function) if attempt else self._take(function)
            with suppress(Lost):
                ending, (stdout, stderr, results) = connection.run(request)
                idle.append(connection) if ending["clean"] else connection.close()
                texts = stdout.decode(errors="replace"), stderr.decode(errors="replace")
                emitted = json.loads(b"[%b]" % results.rpartition(b"\n")[0].replace(b"\n", b","))
                return Result(ending["code"], ending["limit"], *texts, emitted, ending["seconds"])
        return None

    def _idle(self, function: str) -> list[Connection]:
        return _idle[os.getpid(), function, self]

    def _take(self, function: str) -> Connection:
        with suppress(IndexError):
            return self._idle(function).pop()
        return self._start(function)

    def _start(self, function: str) -> Connection:
        memory = self.memory_mb * 2**20
        limits = dict(self) | {"memory": memory, "output": self.output_kb * 1024}
        reasons = []
        for name in ("docker", "bubblewrap") if self.engine == "auto" else (self.engine,):
            try:
                return Connection(getattr(engines, name)(self.image, memory, self.processes), function, limits)
            except engines.Unavailable as error:
                reasons.append(f"{name}: {error}")
        raise UsageError(f"model-written code runs only in a sandbox, and none starts ({'; '.join(reasons)}); {_CURE}")
