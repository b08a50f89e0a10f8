"""Runs model-written Python in Docker or bubblewrap."""

from .sandbox import Result, Sandbox

__all__ = ["Result", "Sandbox"]
