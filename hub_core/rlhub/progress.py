"""Progress and notices, on standard error."""

import re
import sys
import time


def printable(text: str) -> str:
    """One line, without the control characters through which someone's text could steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def say(text: str) -> None:
    print(("\r\x1b[K" if sys.stderr.isatty() else "") + printable(text), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{seconds:02}s"


class Counter:
    """Shows how far a job has come: in place on a terminal, and now and then in a log."""

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label, self.total, self.done = printable(label), total, done
        self._first = done
        self._start = self._shown = time.monotonic()

    def remaining(self) -> str:
        pace = (time.monotonic() - self._start) / max(self.done - self._first, 1)
        return duration(pace * (self.total - self.done))

    def advance(self, count: int = 1) -> None:
        self.done += count
        live = sys.stderr.isatty()
        if time.monotonic() - self._shown > (0.2 if live else 15):
            self._shown = time.monotonic()
            line = f"{self.label} {self.done}/{self.total}, {self.remaining()} left"
            print(f"\r\x1b[K{line}" if live else line, end="\r" if live else "\n", file=sys.stderr, flush=True)
