"""What a running job has used, over all its processes. Time spent waiting for a busy CPU does not count."""

import os
from contextlib import suppress

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_STATE, _OWN_TIME, _CHILD_TIME, _RESIDENT = 0, slice(11, 13), slice(13, 15), 21


class Usage:
    def __init__(self) -> None:
        self.cpu = self.idle = 0.0
        self.memory = 0
        self._seen: dict[str, int] = {}

    def look(self, interval: float) -> None:
        """`interval` is the seconds since the last look."""
        ticks = pages = 0
        runnable = False
        for pid in os.listdir("/proc"):
            if pid.isdigit() and pid != "1":
                with suppress(OSError, IndexError):  # it has just ended
                    fields = _stat(pid)
                    self._seen[pid] = sum(map(int, fields[_OWN_TIME]))
                    ticks += self._seen[pid] + sum(map(int, fields[_CHILD_TIME]))
                    threads = [_stat(f"{pid}/task/{thread}") for thread in os.listdir(f"/proc/{pid}/task")]
                    pages += max([0, *(int(thread[_RESIDENT]) for thread in threads)])
                    runnable |= any(thread[_STATE] in b"RD" for thread in threads)
        cpu = max(ticks, sum(self._seen.values())) / _TICKS  # a child that nobody waits for is in no one's sum
        if cpu <= self.cpu and not runnable:
            self.idle += interval
        self.cpu, self.memory = max(cpu, self.cpu), pages * _PAGE


def _stat(process: str) -> list[bytes]:
    with open(f"/proc/{process}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
