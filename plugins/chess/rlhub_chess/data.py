"""Reads positions from Lichess puzzle tables, FEN tables, PGN games, and FEN or EPD lists."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import chess
import chess.pgn

from rlhub import Invalid, UsageError, read_table
from rlhub.conversion import number_in
from rlhub.errors import excerpt
from rlhub.files import format_of, open_text
from rlhub.hashing import digest
from rlhub.tables import files_in

from .moves import read_move

_NOT_TABLES = (".pgn", ".fen", ".epd", ".txt")


@dataclass
class Position:
    board: chess.Board
    solution: list[str] = field(default_factory=list)
    """The moves that the source calls right."""
    id: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Filter:
    themes: frozenset[str]
    min_rating: int | None
    max_rating: int | None

    def admits(self, extra: dict[str, Any]) -> bool:
        if self.themes and not self.themes & {theme.lower() for theme in extra.get("themes", ())}:
            return False
        if self.min_rating is None and self.max_rating is None:
            return True
        return "rating" in extra and (self.min_rating or 0) <= extra["rating"] <= (self.max_rating or extra["rating"])


def read_positions(source: str, wanted: Filter) -> Iterator[Position]:
    path = Path(os.path.expanduser(source))
    files = files_in(path, (".pgn", ".fen", ".epd")) if path.is_dir() else [path] * (format_of(path) in _NOT_TABLES)
    for file in files:
        positions = _games(file) if format_of(file) == ".pgn" else _lines(file)
        yield from (position for position in positions if wanted.admits(position.extra))
    if not files or files_in(path):
        yield from _table(source, wanted)


def _table(source: str, wanted: Filter) -> Iterator[Position]:
    rows = read_table(source, ["FEN"], ["PuzzleId", "id", "Moves", "best_move", "Rating", "Themes"])
    for number, row in enumerate(rows, 1):
        try:
            extra: dict[str, Any] = {"split": row["split"]} if row.get("split") else {}
            if row.get("Rating"):
                extra["rating"] = _rating(row["Rating"])
            if row.get("Themes"):
                extra["themes"] = _words(row["Themes"])
            if not wanted.admits(extra):
                continue
            board = chess.Board(" ".join(str(row["FEN"]).split()))
            solution = _words(row.get("best_move"))
            if line := _words(row.get("Moves")):
                if len(line) % 2:
                    raise ValueError(
                        "Moves is read as Lichess writes it, with the opponent's move first and the solver's last; "
                        "if the solver moves first, put that move in a column called best_move"
                    )
                _checked(board).push_uci(read_move(line[0], board))
                solution = line[1:2]
            identity = str(row.get("PuzzleId") or row.get("id") or "").strip() or None
            yield Position(_checked(board), [read_move(move, board) for move in solution], identity, extra)
        except (ValueError, Invalid) as error:
            raise UsageError(f"{source}, row {number}: {error}; mend or remove the row") from None


def _lines(path: Path) -> Iterator[Position]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not (fields := line.split()) or fields[0].startswith("#"):
                continue
            try:
                if len(fields) == 6 and fields[4].isdigit():
                    yield Position(_checked(chess.Board(" ".join(fields))))
                else:
                    board, operations = chess.Board.from_epd(" ".join(fields))
                    best: Any = operations.get("bm") or []
                    yield Position(_checked(board), [read_move(move.uci(), board) for move in best])
            except (ValueError, Invalid) as error:
                raise UsageError(f"{path}, line {number}: {error}; write one FEN or EPD a line") from None


class _StrictGame(chess.pgn.GameBuilder[chess.pgn.Game]):
    def handle_error(self, error: Exception) -> None:
        raise error


def _games(path: Path) -> Iterator[Position]:
    with open_text(path) as file:
        number = 1
        try:
            while game := chess.pgn.read_game(file, Visitor=_StrictGame):
                board = _checked(game.board())
                moves = list(takewhile(bool, game.mainline_moves()))  # what follows a null move is not chess
                name = digest(board.fen(), [move.uci() for move in moves])
                for move in moves:
                    yield Position(board.copy(stack=False), extra={"game": name})
                    board.push(move)
                number += 1
        except ValueError as error:
            raise UsageError(f"{path}, game {number}: {error}; mend or remove the game") from None


def _checked(board: chess.Board) -> chess.Board:
    # An impossible position can crash Stockfish.
    if board.uci_variant != "chess" or board.chess960 or not board.is_valid():
        raise ValueError(f"{excerpt(board.fen(), 100)} is not a legal position of standard chess")
    return board


def _rating(cell: Any) -> int:
    """A rating is whole, so three digits after a point or comma are thousands."""
    return round(number_in(re.sub(r"[.,](?=\d{3}\b)", "", str(cell))))


def _words(cell: Any) -> list[str]:
    return [str(word) for word in cell] if isinstance(cell, list) else str(cell or "").split()
