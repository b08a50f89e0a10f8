"""What is installed, and what `registry.json` offers to install."""

import json
from pathlib import Path
from typing import Any

from .registry import KINDS, registry


def catalogue() -> list[dict[str, Any]]:
    return json.loads(Path(__file__).with_name("registry.json").read_bytes())["plugins"]


def not_installed() -> list[dict[str, Any]]:
    installed = {entry.plugin for kind in KINDS for entry in registry().entries[kind]} | set(registry().broken)
    return [plugin for plugin in catalogue() if plugin["distribution"] not in installed]


def listing() -> dict[str, list[dict[str, Any]]]:
    """The installed environments, rewards and methods, the plugins on offer, and the broken ones."""
    installed = {
        kind: [
            {"name": entry.name, "plugin": entry.plugin, "summary": entry.summary}
            for entry in sorted(registry().entries[kind], key=lambda entry: entry.name)
        ]
        for kind in KINDS
        if kind != "commands"
    }
    broken = [{"plugin": plugin, "error": error} for plugin, error in registry().broken.items()]
    return {**installed, "available": not_installed(), "broken": broken}
