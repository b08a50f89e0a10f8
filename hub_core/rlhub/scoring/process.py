"""One killable worker process, as its parent sees it."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Protocol

from ..types import Score

LOAD_SECONDS = 600
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; from rlhub.scoring.worker_main import main; "
    "fd = int(sys.argv[1]); del sys.argv[1:]; main(fd)"
)

Outcome = tuple[bool, Any]
"""True and the result, or False and the `invalid` or `failed` score that stands for the error."""


class HostLost(Exception):
    """The machine of a worker is gone. Its calls are not at fault, and run again elsewhere."""


class Worker(Protocol):
    """A `Process`, here or on another machine."""

    loaded: dict[int, Any]

    @property
    def alive(self) -> bool: ...

    def exchange(self, key: int | None, calls: list[bytes], timeout: float) -> list[Outcome]: ...

    def kill(self) -> None: ...

    def close(self) -> object: ...


class Process:
    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-u", "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                stdout=2,
                env={"OMP_NUM_THREADS": "1", **os.environ, **(variables or {})},
                start_new_session=True,  # out of reach of Ctrl-C, and its children die with it
            )
        self.answers = self.channel.makefile("rb")
        self.loaded: dict[int, Any] = {}
        self._killed = False

    @property
    def alive(self) -> bool:
        return not self._killed and self.popen.poll() is None

    def exchange(self, key: int | None, calls: list[bytes], timeout: float) -> list[Outcome]:
        """Outcomes in order. They end early at a call that costs the process its life."""
        outcomes: list[Outcome] = []
        try:
            self.channel.settimeout(LOAD_SECONDS)
            self.channel.sendall(pickle.dumps((key, calls)))
            self.channel.settimeout(timeout)
            for _ in calls:
                outcomes.append(pickle.load(self.answers))
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            status = self.close()
            if isinstance(error, TimeoutError):
                cause = overdue(timeout)
            else:
                cause = f"its worker died ({signal.strsignal(-status) if status < 0 else f'exit status {status}'})"
            outcomes.append((False, Score(status="failed", feedback=cause)))
        return outcomes

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)

    def close(self) -> int:
        self.kill()
        self.popen.__exit__(None, None, None)  # closes its pipe and waits
        self.answers.close()
        self.channel.close()
        return self.popen.returncode


def overdue(timeout: float) -> str:
    return f"no result within {timeout:g} s; raise --timeout if it needs longer"
