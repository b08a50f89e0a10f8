"""The program that a worker process runs: load a callable, then answer calls on the main thread."""

import ctypes
import os
import pickle
import signal
import socket
import sys
import threading
from typing import Any

from ..errors import UsageError
from .calls import score_of_error
from .shipping import Sources, unpack

_PR_SET_PDEATHSIG = 1


def main(channel_fd: int) -> None:
    channel = socket.socket(fileno=channel_fd)
    channel.set_inheritable(False)
    _end_with_parent()
    requests = channel.makefile("rb")
    targets: dict[int, Any] = {}

    def load(key: int, payload: bytes, sources: Sources) -> None:
        targets[key] = unpack(payload, sources)

    while requests.peek(1):
        key, calls = pickle.load(requests)
        for arguments in calls:
            try:
                answer = pickle.dumps((True, (load if key is None else targets[key])(*pickle.loads(arguments))))
            except UsageError as error:
                answer = pickle.dumps((False, UsageError(str(error))))
            except BaseException as error:
                answer = pickle.dumps((False, score_of_error(error)))
            signal.alarm(0)  # an alarm left ticking would hit the next call
            channel.sendall(answer)


def _end_with_parent() -> None:
    """The parent holds our standard input open for as long as it lives."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # also ends a call that never lets another thread run
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
