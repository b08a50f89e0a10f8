"""How a position is put to the policy, and how its move is read."""

from collections.abc import Sequence

import chess

from rlhub import Invalid, Message
from rlhub.errors import excerpt

_DIRECT = "You play chess. Reply with the best allowed move in tags, like <answer>e2e4</answer>."
_REASONED = (
    "You play chess. Think about the position between <think> and </think>. "
    "Then reply with the best allowed move in tags, like <answer>e2e4</answer>."
)


def legal_moves(board: chess.Board) -> list[str]:
    return [move.uci() for move in board.legal_moves]


def prompt(fen: str, allowed: Sequence[str], *, think: bool, legal: Sequence[str] = ()) -> list[Message]:
    """The rules come first and the list last, so that prompts share as long a prefix as they can."""
    lines = [f"Position: {fen}", *([f"Legal moves: {', '.join(legal)}"] if legal else [])]
    return [
        {"role": "system", "content": _REASONED if think else _DIRECT},
        {"role": "user", "content": "\n".join([*lines, f"Allowed moves: {', '.join(allowed)}"])},
    ]


def read_move(text: str, board: chess.Board) -> str:
    """The one UCI spelling of a legal move that is written in UCI or SAN."""
    if len(text) <= 10:
        for parse, spelling in ((board.parse_uci, text.lower()), (board.parse_san, text)):
            try:
                move = parse(spelling)
            except ValueError:
                continue
            if move:  # python-chess reads 0000, -- and Z0 as a null move
                return board.find_move(move.from_square, move.to_square, move.promotion).uci()
    raise Invalid(f"{excerpt(text)} is not a legal move")
