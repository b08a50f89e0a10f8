"""Carries a callable to a worker, wherever it was defined: a package, a file, a script or a notebook."""

import io
import pickle
from contextlib import suppress
from operator import attrgetter
from types import FunctionType
from typing import Any

import cloudpickle

from ..sources import import_file, source_of

Sources = dict[str, tuple[str, bytes] | None]


def pack(thing: Any) -> tuple[bytes, Sources]:
    """The pickle, and the source of the modules that it names, for those that a worker cannot import."""
    modules = set()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType):
                modules.add(value.__module__)
            return super().reducer_override(value)

    file = io.BytesIO()
    Pickler(file).dump(thing)
    return file.getvalue(), {module: source_of(module) for module in modules}


def unpack(payload: bytes, sources: Sources) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if not (source := sources.get(module)):
                return super().find_class(module, name)
            with suppress(ModuleNotFoundError):
                return super().find_class(module, name)
            return attrgetter(name)(import_file(module, *source))

    return Unpickler(io.BytesIO(payload)).load()
