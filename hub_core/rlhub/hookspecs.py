"""The four hooks through which a plugin registers what it has."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pluggy

hookspec = pluggy.HookspecMarker("rlhub")
hookimpl = pluggy.HookimplMarker("rlhub")


class Lazy(NamedTuple):
    """Stands in for `module:attribute` until it is used, so that listing imports nothing heavy."""

    target: str
    summary: str


@hookspec
def rlhub_environments() -> Mapping[str, Any] | None:
    """Names and their `rlhub.Environment` classes."""


@hookspec
def rlhub_rewards() -> Mapping[str, Any] | None:
    """Names and their functions or `rlhub.Reward` classes."""


@hookspec
def rlhub_methods() -> Mapping[str, Any] | None:
    """Names and their `rlhub_trainers.Method` classes."""


@hookspec
def rlhub_commands() -> Mapping[str, Any] | None:
    """Names and their click commands."""
