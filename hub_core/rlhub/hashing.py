"""Hashes that stay the same across processes, machines and versions."""

import hashlib
import json
from typing import Any


def digest(*values: Any) -> str:
    """64 bits of the hash of JSON data, as hexadecimal text."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_stable).encode()).hexdigest()[:16]


def seed_of(*values: Any) -> int:
    return int(digest(*values), 16) >> 1


def _stable(value: Any) -> Any:
    """JSON data for a value whose own text has no fixed order, is shortened, or holds an address."""
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    if " at 0x" in (text := str(value)):
        return getattr(value, "__qualname__", None) or [type(value).__qualname__, getattr(value, "__dict__", None)]
    return text
