"""Training positions from a standing pool of games against Stockfish."""

from typing import TYPE_CHECKING, Any

import chess

from rlhub import Group, Invalid, Task
from rlhub.hashing import digest

from .engine import best_move

if TYPE_CHECKING:
    from .environment import Chess

ATTEMPTS = 3
MAX_PLIES = 200


def replay(moves: list[str]) -> chess.Board:
    board = chess.Board()
    for move in moves:
        board.push(chess.Move.from_uci(move))
    return board


class GamePool:
    """One game for each task of a step. Every position is trained on, whoever is to move; then it advances a ply.

    The policy's attempts at its move are the first replies of that position's group, so play costs no sampling.
    """

    def __init__(self, env: "Chess") -> None:
        self.env = env

    def draw(self, state: dict[str, Any], count: int) -> tuple[dict[str, Any], list[Task]]:
        games, first = state.setdefault("games", []), state.get("drawn", 0)
        while len(games) < first + count:
            games.append({"moves": [], "policy_is_white": len(games) % 2 == 0})
        tasks = []
        for slot in range(first, first + count):
            board = replay(games[slot]["moves"])
            tasks.append(self.env.task_for(board, [], f"game-{slot}-{digest(board.epd())}", slot=slot))
        return state | {"drawn": first + count}, tasks

    def advance(self, state: dict[str, Any], group: Group) -> dict[str, Any]:
        game = state["games"][group.task.data["slot"]]
        board = replay(game["moves"])
        if board.fen() != group.task.data["fen"]:  # another group of this position has already moved the game on
            return state
        if board.turn == game["policy_is_white"]:
            move = self._policy_move(group)
        else:
            move = best_move(board, self.env.opponent_depth).uci()
        if move:
            game["moves"].append(move)
            board.push_uci(move)
        if not move or board.is_game_over() or board.ply() >= MAX_PLIES:
            game.update(moves=[], policy_is_white=not game["policy_is_white"])
        return state | {"drawn": 0}

    def _policy_move(self, group: Group) -> str | None:
        for episode in group.episodes[:ATTEMPTS]:
            try:
                return self.env.parse(episode.turns[-1], group.task)
            except Invalid:
                continue
        return None
