"""A job's own view: its input, and the channel for its results."""

import json
import linecache
import os
import sys
import traceback
from types import ModuleType
from typing import Any

from .scratch import Scratch


class Job:
    def __init__(self, request: int, results: int, scratch: Scratch) -> None:
        self._request, self._results, self.scratch = request, results, scratch

    def read(self) -> Any:
        """The payload. It is in no process's memory before this, so fork untrusted code first."""
        return json.loads(os.pread(self._request, os.fstat(self._request).st_size, 0))

    def emit(self, value: Any) -> None:
        """Adds JSON data to the results. They arrive even if the job is stopped later."""
        os.write(self._results, json.dumps(value).encode() + b"\n")

    def close(self) -> None:
        """Call this in a process before it runs untrusted code."""
        os.close(self._request)
        os.close(self._results)


def unnamed_file() -> int:
    descriptor = os.open("/tmp/.new", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink("/tmp/.new")
    return descriptor


def run_script(job: Job) -> None:
    """As `python -c` would."""
    source, text = job.read()
    job.close()
    os.dup2(stdin := unnamed_file(), 0)
    os.pwrite(stdin, text.encode(errors="replace"), 0)
    os.close(stdin)
    linecache.cache["main.py"] = len(source), None, source.splitlines(True), "main.py"
    module = sys.modules["__main__"] = ModuleType("__main__")
    try:
        exec(compile(source, "main.py", "exec", dont_inherit=True), vars(module))
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        sys.exit(1)
    finally:
        if threading := sys.modules.get("threading"):
            threading._shutdown()
