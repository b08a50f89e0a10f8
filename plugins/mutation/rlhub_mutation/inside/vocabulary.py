"""Everything that a plain test may name. None of it reads a file, a clock or a frame, or keeps anything."""

import builtins
import math
import string
import sys
from typing import Any


def words(text: str, prefix: str = "") -> frozenset[str]:
    return frozenset(prefix + word for word in text.split())


WRITERS = (
    words("list tuple set frozenset dict range int float complex str bytes bytearray bool len type pytest.approx")
    | words("Counter OrderedDict defaultdict deque", "collections.")
    | words("date datetime time timedelta", "datetime.")
    | words("fractions.Fraction decimal.Decimal pytest.param copy.copy copy.deepcopy")
)
"""These only write a value down in another form."""
ARITHMETIC = words("abs round pow divmod ord chr") | frozenset(
    f"math.{name}" for name, value in vars(math).items() if callable(value) and name[0] != "_"
)
"""On constants these give constants."""
ALGORITHMS = words("sorted reversed sum min max all any zip enumerate repr next iter callable bin hex")
COMPARERS = words("isinstance issubclass math.isclose")
CONSTANTS = (
    frozenset(name for name, own in vars(builtins).items() if isinstance(own, type) and issubclass(own, BaseException))
    | words("pi e tau inf nan", "math.")
    | frozenset(f"string.{name}" for name in string.__all__ if isinstance(getattr(string, name), str))
    | words("sys.maxsize")
)
SPECIAL = words("print map object super classmethod staticmethod unittest.TestCase")
"""Each has one use, and may not be passed around."""

FIELDS = words("real imag numerator denominator year month day hour minute second days seconds value exception args")
METHODS = words(
    "keys values items get count index find rfind startswith endswith lower upper title capitalize swapcase strip "
    "lstrip rstrip split splitlines join replace encode decode isdigit isalpha isalnum islower isupper isspace "
    "isnumeric istitle issubset issuperset isdisjoint is_integer most_common total_seconds isoformat copy sort"
)

EXACT_ASSERTS = words(
    "Equal AlmostEqual CountEqual DictEqual ListEqual MultiLineEqual SequenceEqual SetEqual TupleEqual "
    "Is IsNone True False",
    "assert",
)
UNARY_ASSERTS = words("True False IsNone IsNotNone", "assert")
ASSERTS = EXACT_ASSERTS | words(
    "NotEqual NotAlmostEqual IsNot IsNotNone In NotIn IsInstance NotIsInstance Less LessEqual Greater GreaterEqual "
    "Regex NotRegex",
    "assert",
)

NAMES = WRITERS | ARITHMETIC | ALGORITHMS | COMPARERS | CONSTANTS | SPECIAL
BUILTINS = {name: value for name, value in vars(builtins).items() if name in NAMES or name == "__build_class__"}


class Module:
    """A standard module, as a plain test imports it. What it may not use is None, so that unused imports do no harm."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, member: str) -> Any:
        if member == "__all__":
            return [name.partition(".")[2] for name in NAMES if name.startswith(f"{self._name}.")]
        return getattr(sys.modules[self._name], member) if f"{self._name}.{member}" in NAMES else None
