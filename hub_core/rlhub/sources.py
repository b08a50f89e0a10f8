"""Turns a registered name or `FILE.py:NAME` into the thing itself."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import UsageError, describe, suggest
from .hashing import digest

_FILES: dict[str, bytes] = {}
"""The source of each file as it was loaded. Workers run this, so an edit in mid-run cannot reach them."""


def resolve(kind: str, name: str) -> Any:
    from .registry import registry

    file, _, attribute = name.rpartition(":")
    if name.endswith(".py"):
        raise UsageError(f"say what to take from {name}: write {name}:NAME")
    if not file.endswith(".py"):
        return registry().find(kind, name).load()
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"there is no file {file}; check the path in {name}")
    source = path.read_bytes()
    module_name = f"rlhub_file_{digest(str(path), source)}"
    try:
        defined = vars(import_file(module_name, str(path), source))
    except (Exception, SystemExit) as error:
        raise UsageError(f"{file} does not import ({describe(error)}); mend it") from error
    if attribute not in defined:
        own = [key for key, value in defined.items() if getattr(value, "__module__", None) == module_name]
        raise UsageError(f"{file} defines no {attribute!r}; {suggest(attribute, own)}")
    return defined[attribute]


def source_of(module_name: str) -> tuple[str, bytes] | None:
    """The path and source of a loaded module, if it is a Python file other than the running script."""
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    if module_name in _FILES:
        return path, _FILES[module_name]
    if module_name != "__main__" and path.endswith(".py") and Path(path).is_file():
        return path, Path(path).read_bytes()
    return None


def import_file(module_name: str, path: str, source: bytes) -> ModuleType:
    if module_name not in sys.modules:
        _FILES[module_name] = source
        if (folder := str(Path(path).parent)) not in sys.path:
            sys.path.append(folder)  # for helpers beside the file
        module = sys.modules[module_name] = ModuleType(module_name)
        module.__file__ = path
        try:
            with redirect_stdout(sys.stderr):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]
