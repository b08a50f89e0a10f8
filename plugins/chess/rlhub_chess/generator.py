"""Seeded mate-in-one positions, which need no download and no engine."""

import random
from collections.abc import Callable, Iterator
from typing import Literal

import chess

Family = Literal["mate-in-one", "back-rank"]

_HEAVY = (chess.QUEEN, chess.ROOK)
_HELPERS = (chess.ROOK, chess.BISHOP, chess.KNIGHT, chess.PAWN)
_EDGE = list(chess.SquareSet(chess.BB_BACKRANKS | chess.BB_FILE_A | chess.BB_FILE_H))


def mates(board: chess.Board) -> list[chess.Move]:
    return [move for move in board.legal_moves if board.gives_checkmate(move)]


def generate(family: Family, seed: int) -> Iterator[chess.Board]:
    """An endless run of legal positions in which the side to move mates at once."""
    rng = random.Random(f"{family}:{seed}")
    while True:
        board = chess.Board.empty()
        _FAMILIES[family](board, rng)
        if _has_direct_mate(board) and not board.is_check():
            yield board if rng.random() < 0.5 else board.mirror()


def _cornered_king(board: chess.Board, rng: random.Random) -> None:
    king = rng.choice(_EDGE)
    board.set_piece_at(king, chess.Piece(chess.KING, chess.BLACK))
    near = [square for square in chess.SQUARES if chess.square_distance(square, king) == 2]
    _place(board, rng, chess.KING, chess.WHITE, near)
    _place(board, rng, rng.choice(_HEAVY), chess.WHITE, chess.SQUARES)
    _scatter(board, rng)


def _king_behind_pawns(board: chess.Board, rng: random.Random) -> None:
    king = rng.choice(chess.SQUARES[chess.A8 :])
    board.set_piece_at(king, chess.Piece(chess.KING, chess.BLACK))
    for square in chess.SquareSet(chess.BB_KING_ATTACKS[king] & chess.BB_RANK_7):
        board.set_piece_at(square, chess.Piece(chess.PAWN, chess.BLACK))
    _place(board, rng, chess.KING, chess.WHITE, chess.SQUARES[: chess.A4])
    _place(board, rng, rng.choice(_HEAVY), chess.WHITE, chess.SQUARES[: chess.A7])
    _scatter(board, rng)


def _scatter(board: chess.Board, rng: random.Random) -> None:
    for colour in chess.COLORS:
        for _ in range(rng.randint(0, 2)):
            _place(board, rng, rng.choice(_HELPERS), colour, chess.SQUARES[chess.A2 : chess.A8])


def _place(
    board: chess.Board, rng: random.Random, kind: chess.PieceType, colour: chess.Color, squares: list[int]
) -> None:
    while board.piece_at(square := rng.choice(squares)):
        pass
    board.set_piece_at(square, chess.Piece(kind, colour))


def _has_direct_mate(board: chess.Board) -> bool:
    """Tries only moves onto a line with the king, which is several times quicker than trying all."""
    king = board.king(chess.BLACK)
    assert king is not None
    if board.is_attacked_by(chess.WHITE, king):
        return False
    lines = chess.BB_RANK_ATTACKS[king][0] | chess.BB_FILE_ATTACKS[king][0]
    moves = board.generate_legal_moves(board.queens | board.rooks, lines)
    return any(map(board.gives_checkmate, moves)) and board.is_valid()


_FAMILIES: dict[Family, Callable[[chess.Board, random.Random], None]] = {
    "mate-in-one": _cornered_king,
    "back-rank": _king_behind_pawns,
}
