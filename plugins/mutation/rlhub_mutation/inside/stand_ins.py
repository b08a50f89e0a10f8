"""What a test sees of a program: functions that only forward data. They hold no source, bytecode or file of it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from .subject import MODULE, MUTABLE, Subject
from .values import ATOMS, decode, encode

_LOAD_STEPS = 10**7


class Interface:
    """The names in a trusted program."""

    def __init__(self, code: CodeType, entry_point: str) -> None:
        subject = Subject(code, _LOAD_STEPS)
        subject.load()
        self.functions = {entry_point}
        self.exceptions: dict[str, list[list[str]]] = {}
        self.constants: dict[str, bytes] = {}
        for name, value in subject.namespace.items():
            own = getattr(value, "__module__", None) == MODULE
            if own and isinstance(value, type) and issubclass(value, BaseException):
                self.exceptions[name] = [[base.__module__, base.__name__] for base in value.__mro__[1:]]
            elif own and callable(value) and not isinstance(value, type):
                self.functions.add(name)
            elif isinstance(value, (int, float, str, bytes, tuple, frozenset, *MUTABLE)) and name[:2] != "__":
                self.constants[name] = encode(value)

    def module(self, call: Callable[[str, bytes], bytes]) -> ModuleType:
        """A fresh one. `call` takes a function's name and the request, and gives the outcome."""
        module = ModuleType(MODULE)
        names = vars(module)
        for name, bases in self.exceptions.items():
            names[name] = type(name, (_exception_class(bases, names),), {})
        names.update((name, decode(value)) for name, value in self.constants.items())
        names.update((name, _Function(name, call, names)) for name in self.functions)
        return module


class _Function:
    def __init__(self, name: str, call: Callable[[str, bytes], bytes], names: dict[str, Any]) -> None:
        self.__name__, self._call, self._names = name, call, names

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        given = [value for value in (*arguments, *keywords.values()) if isinstance(value, MUTABLE)]
        kind, result, after = decode(self._call(self.__name__, encode([self.__name__, [*arguments], keywords or None])))
        for value, now in zip(given, after, strict=False):
            _update(value, now)
        if kind != "raised":
            return given[result] if kind == "argument" else result
        classes, details, text = result
        error_class = _exception_class(classes, self._names)
        error = error_class.__new__(error_class)
        error.args = details
        with suppress(Exception):
            if str(error) != text:
                error.args = (text,)
        raise error


def _update(value: Any, now: Any) -> None:
    """Makes an argument look as the call left it, down to the lists and dicts inside it."""
    if isinstance(value, list) and len(value) == len(now) and not ATOMS.issuperset(map(type, now)):
        for index, (old, new) in enumerate(zip(value, now, strict=True)):
            value[index] = _kept(old, new)
    elif isinstance(value, dict):
        pairs = [(key, _kept(value.get(key), new)) for key, new in now.items()]
        value.clear()
        for key, item in pairs:
            value[key] = item
    else:
        value.clear()
        value.update(now) if isinstance(value, set) else value.extend(now)


def _kept(old: Any, new: Any) -> Any:
    if type(old) is not type(new) or not isinstance(old, MUTABLE):
        return new
    _update(old, new)
    return old


def _exception_class(classes: list[list[str]], own: dict[str, Any]) -> type[BaseException]:
    """The first of these that exists on this side."""
    for module, name in classes:
        found = (own if module == MODULE else getattr(sys.modules.get(module), "__dict__", {})).get(name)
        if isinstance(found, type) and issubclass(found, BaseException) and not issubclass(found, BaseExceptionGroup):
            return found
    return Exception
