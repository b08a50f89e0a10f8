"""Process 1 of a sandbox. It forks each job, holds it to the limits, and cleans up after it.

Jobs cannot signal process 1. Their data passes through a buffer that no fork inherits, so none can find another's.
"""

import gc
import json
import mmap
import os
import resource
import select
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from .job import Job, unnamed_file
from .scratch import Scratch
from .seccomp import confine
from .usage import Usage

LOOK_SECONDS = 0.05
MAX_RESULT_BYTES = 64 * 2**20
_OPEN_FILES = 256
_WAKING = (signal.SIGALRM, signal.SIGCHLD)


def serve(settings: dict[str, Any]) -> NoReturn:
    if os.getpid() != 1:
        sys.exit("the sandbox has no process namespace of its own")
    if user := settings["user"]:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    confine()
    module, _, name = settings["function"].partition(":")
    server = _Server(getattr(import_module(module), name), settings)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only the signals that it has a handler for
    signal.pthread_sigmask(signal.SIG_BLOCK, _WAKING)
    gc.freeze()
    _answer({"python": sys.version.split()[0]})
    while header := os.read(0, 8):
        server.run(int.from_bytes(header, "big"))
    os._exit(0)


class _Server:
    def __init__(self, function: Callable[[Job], None], limits: dict[str, Any]) -> None:
        self.function, self.limits = function, limits
        self.scratch = Scratch()
        if "/tmp" not in self.scratch.folders or not self.scratch.wipe():
            sys.exit("its /tmp is not writable, or it has a writable volume that cannot be emptied")
        buffer = mmap.mmap(-1, 2**16)
        buffer.madvise(mmap.MADV_DONTFORK)
        self.buffer = memoryview(buffer)

    def run(self, size: int) -> None:
        request, *self.outputs = (unnamed_file() for _ in range(4))
        self._copy(0, request, size)
        if not (pid := os.fork()):
            self._become_job(request)
        ending = self._watch(pid)
        sizes = [min(size, limit) for size, limit in self._sizes()]
        clean = self.scratch.wipe()
        _answer(ending | {"sizes": sizes, "clean": clean})
        for output, size in zip(self.outputs, sizes, strict=True):
            os.lseek(output, 0, os.SEEK_SET)
            self._copy(output, 1, size)
            os.close(output)
        os.close(request)
        if not clean:
            os._exit(0)

    def _become_job(self, request: int) -> NoReturn:
        code = 1
        try:
            stdout, stderr, results = self.outputs
            for ours, standard in ((os.open(os.devnull, os.O_RDONLY), 0), (stdout, 1), (stderr, 2)):
                os.dup2(ours, standard)
                os.close(ours)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            for kind, limit in (
                (resource.RLIMIT_AS, self.limits["memory"]),
                (resource.RLIMIT_FSIZE, self.limits["memory"] // 4),
                (resource.RLIMIT_NPROC, self.limits["processes"]),
                (resource.RLIMIT_NOFILE, _OPEN_FILES),
                (resource.RLIMIT_CORE, 0),
            ):
                if limit is not None:
                    resource.setrlimit(kind, (limit, limit))
            self.function(Job(request, results, self.scratch))
            code = 0
        except SystemExit as stop:
            code = stop.code & 0xFF if isinstance(stop.code, int) else int(stop.code is not None)
            if not isinstance(stop.code, int | None):
                print(stop.code, file=sys.stderr)
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(BaseException):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(code)

    def _watch(self, job: int) -> dict[str, Any]:
        usage, reaped, code, limit = Usage(), 0.0, None, None
        signal.setitimer(signal.ITIMER_REAL, LOOK_SECONDS, LOOK_SECONDS)
        with suppress(ChildProcessError):  # which comes when no process is left
            while True:
                ending = code is not None or limit is not None
                if ending:
                    with suppress(ProcessLookupError):
                        os.kill(-1, signal.SIGKILL)
                pid, status, used = os.wait4(-1, 0 if ending else os.WNOHANG)
                reaped += used.ru_utime + used.ru_stime if pid else 0
                if pid == job:
                    code = os.waitstatus_to_exitcode(status)
                elif not ending and signal.sigwaitinfo(_WAKING).si_signo == signal.SIGALRM:
                    if select.select([0], [], [], 0)[0]:
                        os._exit(0)  # the host is gone, and with process 1 everything here ends
                    usage.look(LOOK_SECONDS)
                    limit = self._exceeded(usage, reaped)
        signal.setitimer(signal.ITIMER_REAL, 0)
        limit = limit or self._exceeded(Usage(), 0)
        return {"code": code, "limit": limit, "seconds": max(usage.cpu, reaped) + usage.idle}

    def _exceeded(self, usage: Usage, reaped: float) -> str | None:
        exceeded = {
            "output": any(size > limit for size, limit in self._sizes()),
            "memory": usage.memory and usage.memory + self.scratch.used() > self.limits["memory"],
            "cpu": max(usage.cpu, reaped) > self.limits["cpu_seconds"],
            "idle": usage.idle > self.limits["idle_seconds"],
        }
        return next((name for name, over in exceeded.items() if over), None)

    def _sizes(self) -> list[tuple[int, int]]:
        """Of each output, with its limit."""
        limits = (self.limits["output"], self.limits["output"], MAX_RESULT_BYTES)
        return [(os.fstat(output).st_size, limit) for output, limit in zip(self.outputs, limits, strict=True)]

    def _copy(self, source: int, target: int, size: int) -> None:
        while size:
            if not (count := os.readv(source, [self.buffer[:size]])):
                os._exit(0)
            size -= count
            written = 0
            while written < count:
                written += os.write(target, self.buffer[written:count])


def _answer(value: dict[str, Any]) -> None:
    os.write(1, json.dumps(value).encode() + b"\n")
