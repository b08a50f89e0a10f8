"""Reads users' tables a row at a time: CSV, JSON Lines, JSON, Parquet, folders and Hugging Face data sets."""

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from .conversion import DoubtfulPoint
from .errors import UsageError, excerpt, suggest
from .files import decode_json, format_of, open_text, read_json_lines

Row = dict[str, Any]

MAX_CELL_CHARACTERS = 50_000_000
HEADER_SEARCH_ROWS = 50
SPLIT_NAMES = {"train": "train", "training": "train"} | dict.fromkeys(
    ["test", "testing", "val", "valid", "validation", "dev", "eval"], "test"
)

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_SEPARATORS = ",;\t|"


def column_key(name: str) -> str:
    """A column's name without the differences of case and spacing that do not matter."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def files_in(folder: Path, formats: Sequence[str] = _TABLES) -> list[Path]:
    """The files of these formats in a folder and below it, apart from hidden ones."""
    found = [file for file in sorted(folder.rglob("*")) if format_of(file) in formats and file.is_file()]
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def read_table(source: str | Path, required: Sequence[str], optional: Sequence[str] = ()) -> Iterator[Row]:
    """The rows of a table that has the `required` columns. CSV cells stay text.

    Those and the `optional` columns are found in any letter case and named as you spelt them. A folder's file or a
    Hugging Face split that is called train or test gives its rows a `split` column.
    """
    known = {column_key(name): name for name in (*required, *optional, "split")}
    empty = True
    for where, split, rows in _parts(str(source), required):
        written: tuple[str, ...] | None = None
        for number, row in enumerate(rows, 1):
            if tuple(row) != written:
                written = tuple(row)
                names = [known.get(column_key(name), name.strip()) for name in written]
                _check_columns(f"{where}, row {number}", names, required)
            empty = False
            yield ({"split": split} if split else {}) | dict(zip(names, row.values(), strict=True))
    if empty:
        raise UsageError(f"{source} has no rows; add some, with the columns {', '.join(required)}")


def _parts(source: str, required: Sequence[str]) -> Iterator[tuple[str, str | None, Iterable[Row]]]:
    path = Path(os.path.expanduser(source))
    if path.is_dir():
        for file in files_in(path):
            yield str(file), _split_named(str(file.relative_to(path))), _file_rows(file, required)
    elif path.is_file():
        yield source, None, _file_rows(path, required)
    elif path.exists():
        raise UsageError(f"{source} is a pipe, and data is read more than once; save it to a file")
    elif hub := _hub_name(source):
        for split, rows in _hub_splits(*hub).items():
            yield f"{source} ({split})", _split_named(split), map(_plain, rows)
    else:
        raise UsageError(f"there is no file or folder {source}; check the path, or write hf:OWNER/NAME for a data set")


def _split_named(name: str) -> str | None:
    splits = {SPLIT_NAMES[word] for word in re.split("[^a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def _hub_name(source: str) -> tuple[str, str | None] | None:
    """A data set's name and configuration. What looks like a mistyped path is never sent to the Hub."""
    match = re.fullmatch(r"(hf:)?((\w[\w.-]*)/[\w.-]+)(?::([\w.-]+))?", source)
    if match and (match[1] or not (Path(match[3]).exists() or format_of(match[2])[1:].isalpha())):
        return match[2], match[4]
    return None


def _hub_splits(name: str, config: str | None) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    try:
        from datasets import load_dataset
    except ImportError:
        raise UsageError(f"{name} is no file; to read it from Hugging Face, run `pip install datasets`") from None
    try:
        return load_dataset(name, config)
    except Exception as error:
        raise UsageError(f"{name} is no file, and Hugging Face could not supply it: {error}") from error


def _file_rows(path: Path, required: Sequence[str]) -> Iterator[Row]:
    kind = format_of(path)
    if kind in (".xlsx", ".xls", ".ods", ".numbers", ".zip"):
        raise UsageError(f"{path} is a {kind} file; save the table as CSV")
    if kind == ".parquet":
        yield from _parquet_rows(path)
        return
    with open_text(path) as file:
        yield from _json_rows(file, path) if "json" in kind else _csv_rows(file, path, required)


def _json_rows(file: TextIO, path: Path) -> Iterator[Row]:
    head = list(islice(file, HEADER_SEARCH_ROWS))
    if not "".join(head).lstrip().startswith("["):
        yield from (row for _, row in read_json_lines(chain(head, file), path))
        return
    try:
        rows = decode_json("".join(head) + file.read())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({error}); write a list of objects, or one object a line") from None
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise UsageError(f"{path}, item {number} is {excerpt(row)}; write a list of objects")
        yield row


def _csv_rows(file: TextIO, path: Path, required: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    head = list(islice(file, HEADER_SEARCH_ROWS))
    skipped, separator, header = _find_header(head, path, required)
    padded = all(cell.startswith(" ") for cell in header[1:]) and len(header) > 1
    reader = csv.reader(chain(head[skipped + 1 :], file), delimiter=separator, skipinitialspace=padded, strict=True)
    header = [name.strip() for name in next(csv.reader([head[skipped]], delimiter=separator, skipinitialspace=True))]
    _check_columns(str(path), [name for name in header if name], ())
    needed = max(index for index, name in enumerate(header) if name) + 1
    try:
        for cells in reader:
            if not any(map(str.strip, cells)) or cells == header:
                continue
            if len(cells) < needed or any(map(str.strip, cells[len(header) :])):
                raise csv.Error(f"{len(cells)} cells stand under a header of {len(header)}")
            yield {name: _cell(cell, separator) for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {skipped + 1 + reader.line_num}: {error}; "
            "give each row every column, and quote cells that hold the separator or a quote"
        ) from None


def _cell(cell: str, separator: str) -> str:
    if separator == ";" and DoubtfulPoint.PATTERN.fullmatch(cell):
        return DoubtfulPoint(cell)
    return cell.replace("\r\n", "\n").replace("\r", "\n") if "\r" in cell else cell


def _find_header(head: list[str], path: Path, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header is the line that names the required columns, and the separator is the one that shows them."""
    wanted = {column_key(name) for name in required}
    readings = [
        (number, separator, next(csv.reader([line], delimiter=separator), []))
        for number, line in enumerate(head)
        for separator in _SEPARATORS
    ]
    headers = [
        (number, separator, cells)
        for number, separator, cells in readings
        if any(cells) and wanted <= {column_key(cell.strip().strip('"')) for cell in cells}
    ]
    if not headers:
        first = max((cells for _, _, cells in readings[: len(_SEPARATORS)]), key=len, default=[])
        raise UsageError(
            f"{path} has no header with the column {' and '.join(map(repr, required))}: "
            f"its first line holds {excerpt(first, 200)}; rename or add the column"
        )
    number, separator, cells = max(
        (header for header in headers if header[0] == headers[0][0]), key=lambda header: len(header[2])
    )
    # In a table of one column, a comma is only a comma.
    return number, separator if len(cells) > 1 else "\x1f", cells


def _parquet_rows(path: Path) -> Iterator[Row]:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            literal_path = re.sub(r"([*?\[])", r"[\1]", str(path.resolve()))
            cursor = database.execute("from read_parquet(?, hive_partitioning=false)", [literal_path])
            names = [column[0] for column in cursor.description]
            while rows := cursor.fetchmany(2048):
                yield from (_plain(dict(zip(names, row, strict=True))) for row in rows)
    except duckdb.Error as error:
        raise UsageError(f"cannot read {path} as Parquet: {str(error).splitlines()[0]}") from None


def _plain(row: Row) -> Row:
    """Dates, decimals and the like become text, as in a CSV file."""
    return decode_json(json.dumps(row, default=str))


def _check_columns(where: str, names: Sequence[str], required: Sequence[str]) -> None:
    for name in required:
        if name not in names:
            raise UsageError(f"{where} has no column {name!r}; rename one ({suggest(name, names)})")
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"{where} has {count} columns called {name!r}; rename all but one")
