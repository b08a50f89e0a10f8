"""Hashes that stay the same across processes, machines and versions."""

import hashlib
import json
from typing import Any


def digest(*values: Any) -> str:
    """64 bits of the hash of JSON data, as hexadecimal text."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


def seed_of(*values: Any) -> int:
    return int(digest(*values), 16) >> 1
