"""Processes for code that could do anything. Each is forked from one that has seen nothing since it was made."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from .values import MAX_BYTES

if TYPE_CHECKING:
    from rlhub_envs.sandbox.inside.job import Job


class Gone(BaseException):
    def __str__(self) -> str:
        return "its process ended"


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._socket, self._incoming = end, end.makefile("rb")

    def send(self, message: bytes) -> None:
        try:
            self._socket.sendall(len(message).to_bytes(4, "big") + message)
        except OSError:
            raise Gone from None

    def receive(self) -> bytes:
        with suppress(OSError):
            size = int.from_bytes(header := self._incoming.read(4), "big")
            if len(header) == 4 and size <= MAX_BYTES + 1 and len(message := self._incoming.read(size)) == size:
                return message
        raise Gone

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()


class Guests:
    def __init__(self, job: "Job", program: Callable[[Channel], None]) -> None:
        self._control, theirs = socket.socketpair()
        if not os.fork():
            self._control.close()
            job.close()
            _serve(theirs, job, program)
        theirs.close()
        self._last: Channel | None = None

    def start(self) -> Channel:
        """Ends the last guest, and removes its files."""
        if self._last:
            self._last.close()
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # if a guest has ended its maker, the channel is simply closed
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        self._last = Channel(ours)
        return self._last


def _serve(control: socket.socket, job: "Job", program: Callable[[Channel], None]) -> NoReturn:
    try:
        guest = 0
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if guest:
                with suppress(ProcessLookupError):
                    os.killpg(guest, signal.SIGKILL)
                os.kill(guest, signal.SIGKILL)
                os.waitpid(guest, 0)
                job.scratch.wipe()
            if not (guest := os.fork()):
                control.close()
                os.setsid()
                os.dup2(1, 2)
                program(Channel(socket.socket(fileno=descriptors[0])))
                break
            os.close(descriptors[0])
    finally:
        os._exit(0)
