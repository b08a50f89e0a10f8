"""Each failure belongs to one party: the user, the run, or the policy."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(Exception):
    """Bad input. The message is one line with the cause and the cure; commands exit with 2."""


class RunError(Exception):
    """A run could not go on. Commands exit with 1."""


class Invalid(Exception):
    """Raise this when the reply is at fault. It then scores below every valid reply."""


class PromptTooLong(Exception):
    """A policy cannot read this context. The episode is counted and left out."""


class Refused(Exception):
    """A server will not answer this one prompt. The episode is `failed`, and the others go on."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of an error message about a misspelt name."""
    known = sorted(known)
    if close := get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from: {', '.join(known)}" if known else "there are none to choose from"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:2000]


def excerpt(value: object, length: int = 80) -> str:
    """A short, quoted form of someone's text that is safe to print on a terminal."""
    text = repr(value[:length] if isinstance(value, str) else value)
    return text if len(text) <= length else text[:length] + "..."
