"""Opens users' text files."""

import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path
from typing import Any, TextIO

from .errors import UsageError, excerpt

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
_SAMPLE_BYTES = 2**20
# NaN is how pandas writes a gap.
decode_json = json.JSONDecoder(parse_constant=lambda name: None if name == "NaN" else float(name)).decode


def format_of(path: str | Path) -> str:
    """The file's ending in lower case, looking through compression."""
    name = Path(Path(path).name.lower())
    return (name.with_suffix("") if name.suffix in _COMPRESSED else name).suffix


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """A user's text file, compressed or not, in Unicode or Windows' Western encoding."""
    from chardet import detect
    from xopen import xopen

    try:
        with _on_disk(Path(os.path.expanduser(path))) as stored:
            with xopen(stored, "rb", threads=0) as file:
                guess = detect(file.read(_SAMPLE_BYTES), include_encodings=_ENCODINGS, max_bytes=_SAMPLE_BYTES)
            if guess["confidence"] < 0.01:
                raise UsageError(f"{path} is not text in a known encoding; save it as UTF-8")
            with xopen(stored, "rb", threads=0) as file:
                yield io.TextIOWrapper(file, (guess["encoding"] or "ascii").replace("ascii", "utf-8"), newline="")
    except UnicodeError as error:
        raise UsageError(f"{path} is not text in one encoding ({error}); save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, LZMAError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}; check the file") from None


@contextmanager
def _on_disk(path: Path) -> Iterator[str]:
    """A pipe can be read only once."""
    if path.is_file():
        yield str(path)
        return
    with path.open("rb") as pipe, tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(pipe, copy)
        copy.flush()
        yield copy.name


def read_json_lines(lines: Iterable[str], where: str | Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object."""
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                row = decode_json(line)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{where}, line {number} is not JSON ({error}); write one object a line") from None
            if not isinstance(row, dict):
                raise UsageError(f"{where}, line {number} is {excerpt(row)}; write one JSON object a line")
            yield number, row
