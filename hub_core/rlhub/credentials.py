"""Keeps keys out of everything that is stored or shown."""

import json
import os
import re
from typing import Any

HIDDEN = "[hidden]"

_SURELY_SECRET = re.compile(r"(api.?key|secret|password|authorization)$", re.IGNORECASE)
_MAYBE_SECRET = re.compile(r"(key|token)$", re.IGNORECASE)  # but so are answer_key and stop_token
_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=key=)[^&\s]+|(?<=token=)[^&\s]+", re.IGNORECASE)


def without_credentials(url: str) -> str:
    return _IN_URL.sub(HIDDEN, url) if "://" in url else url


class Secrets:
    """The keys of this process's environment, and those that `hide` has met."""

    def __init__(self, key_variable: str) -> None:
        self._known: set[str] = set()
        for name, value in os.environ.items():
            if name == key_variable or _SURELY_SECRET.search(name) or _MAYBE_SECRET.search(name):
                self._remember(value)

    def hide(self, value: Any, name: str = "") -> Any:
        """Settings without the values that are named as keys, or sit in a URL as such."""
        if isinstance(value, dict):
            return {key: self.hide(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide(item, name) for item in value]
        if not isinstance(value, str):
            return value
        if _SURELY_SECRET.search(name) or (_MAYBE_SECRET.search(name) and _looks_random(value)):
            self._remember(value.rpartition(" ")[2])  # as in "Bearer KEY"
            return HIDDEN
        for credential in _IN_URL.findall(value) if "://" in value else ():
            self._remember(credential.rpartition(":")[2])
        return without_credentials(value)

    def scrub(self, text: str) -> str:
        """JSON text without any known key, wherever it turns up: an error message may quote one."""
        for secret in self._known:
            text = text.replace(secret, HIDDEN)
        return text

    def _remember(self, value: str) -> None:
        if _looks_random(value):
            self._known.add(json.dumps(value.strip())[1:-1])


def _looks_random(value: str) -> bool:
    """A placeholder such as EMPTY or 12345678 also occurs in honest text, which must stay as it is."""
    has_digit = any(map(str.isdigit, value))
    return len(value) >= 20 or (len(value) >= 8 and not value.isdigit() and (has_digit or value.startswith("sk-")))
