"""Carries values between tests and the code under test. Only data crosses, so no object can bring its own `==`."""

import marshal
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, ItemsView, Iterator, KeysView, ValuesView
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import chain, islice
from typing import Any

MAX_BYTES = 16 * 2**20
MAX_YIELDED = 10_000

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_TYPES = {kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict)}


class Opaque:
    """Stands for an object that is not data. It is true, and equals nothing."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __repr__(self) -> str:
        return f"<{self.kind}>"


def _pairs(mapping: Any) -> list[Any]:
    return [*chain.from_iterable(mapping.items())]


def _mapping(parts: list[Any]) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _yielding(parts: list[Any]) -> Iterator[Any]:
    yield from parts[:MAX_YIELDED]
    if len(parts) > MAX_YIELDED:
        raise OverflowError(f"only the first {MAX_YIELDED:,} items of an iterator can be read")


_Kind = tuple[Any, Callable[[Any], Any], Callable[[list[Any]], Any]]


def _moment(kind: Any) -> _Kind:
    return kind, lambda value: [kind.isoformat(value)], lambda parts: kind.fromisoformat(*parts)


def _subclass_of(kind: Any) -> _Kind:
    return kind, kind.__getnewargs__, lambda parts: kind(*parts)


_KINDS: dict[str, _Kind] = {
    # A name, the class, its parts, and how to build it from them. Subclasses come first.
    "tuple": (tuple, iter, tuple),
    "Counter": (Counter, _pairs, lambda parts: Counter(_mapping(parts))),
    "OrderedDict": (OrderedDict, _pairs, lambda parts: OrderedDict(_mapping(parts))),
    "defaultdict": (
        defaultdict,
        lambda value: [value.default_factory, *_pairs(value)],
        lambda parts: defaultdict(parts[0] if isinstance(parts[0], type) else None, _mapping(parts[1:])),
    ),
    "dict": (dict, _pairs, _mapping),
    "set": (set, iter, set),
    "frozenset": (frozenset, iter, frozenset),
    "list": (list, iter, list),
    "deque": (deque, iter, deque),
    "bytearray": (bytearray, iter, bytearray),
    "range": (range, lambda value: (value.start, value.stop, value.step), lambda parts: range(*parts)),
    "Fraction": (Fraction, Fraction.as_integer_ratio, lambda parts: Fraction(*parts)),
    "Decimal": (Decimal, lambda value: [str(value)], lambda parts: Decimal(*parts)),
    "timedelta": (timedelta, lambda own: (own.days, own.seconds, own.microseconds), lambda parts: timedelta(*parts)),
    **{kind.__name__: _moment(kind) for kind in (datetime, date, time)},
    **{kind.__name__: _subclass_of(kind) for kind in (int, float, complex, str, bytes)},
    "keys": (KeysView, iter, lambda parts: dict.fromkeys(parts).keys()),
    "items": (ItemsView, iter, lambda parts: dict(parts).items()),
    "values": (ValuesView, iter, lambda parts: dict(enumerate(parts)).values()),
    "iterator": (Iterator, lambda value: islice(value, MAX_YIELDED + 1), _yielding),
    "type": (type, lambda value: [value.__name__], lambda parts: _TYPES.get(parts[0]) or Opaque("type")),
    "opaque": (object, lambda value: [getattr(value, "kind", "") or type(value).__name__], lambda own: Opaque(*own)),
    "namedtuple": (
        (),
        lambda value: (type(value).__name__, value._fields, *value),
        lambda parts: namedtuple(parts[0], parts[1])(*parts[2:]),
    ),
}
DATA_TYPES = [kind for kind, _, _ in _KINDS.values() if kind not in (type, ())]
_NAMES = {kind: name for name, (kind, _, _) in _KINDS.items()}


def encode(value: Any) -> bytes:
    """Equal bytes mean values that no test can tell apart."""
    data = marshal.dumps(_flat(value), 2)  # later versions write down which objects are shared
    if len(data) > MAX_BYTES:
        raise OverflowError(f"a value is larger than {MAX_BYTES // 2**20} MiB")
    return data


def decode(data: bytes) -> Any:
    return _built(marshal.loads(data))


def _flat(value: Any) -> Any:
    kind = type(value)
    if kind in ATOMS:
        return value
    if kind is list:
        return value if ATOMS.issuperset(map(type, value)) else [*map(_flat, value)]
    if not (name := _NAMES.get(kind)):
        name = next(name for name, (base, _, _) in _KINDS.items() if isinstance(value, base))
        name = "namedtuple" if name == "tuple" and hasattr(value, "_fields") else name
    return name, _flat([*_KINDS[name][1](value)])


def _built(flat: Any) -> Any:
    kind = type(flat)
    if kind in ATOMS:
        return flat
    if kind is list:
        return flat if ATOMS.issuperset(map(type, flat)) else [*map(_built, flat)]
    name, parts = flat
    return _KINDS[name][2](_built(parts))
