"""Whole games against Stockfish, for average centipawn loss and forfeit rate."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import chess
from pydantic import Field

from rlhub import Baseline, Environment, Episode, Invalid, Message, Score, Task, UsageError

from .engine import best_move, engine_name, evaluate, find_stockfish
from .engine_play import ATTEMPTS, MAX_PLIES, replay
from .moves import legal_moves, prompt, read_move


class ChessGame(Environment):
    """Play whole games against Stockfish.

    Each turn shows only the present position. After three unusable replies in a row the game is forfeit, which is
    `invalid`. A win scores 1, a draw 0.5 and a loss 0.
    """

    games: int = Field(50, ge=1)
    """Games in each split, with colours alternating."""
    opponent_depth: int = Field(1, ge=1)
    """Stockfish's search depth as the opponent."""
    analysis_depth: int = Field(12, ge=1)
    """Its depth when it measures the centipawn loss of a move."""
    clamp: int = Field(1000, ge=1)
    """Evaluations are clamped to this many centipawns, and a mate counts as much."""
    opening_plies: int = Field(2, ge=2, le=20)
    """Random moves before play begins, so that games differ."""
    max_plies: int = Field(MAX_PLIES, ge=1)
    """A game that gets this long is drawn."""
    think: bool = False
    """Ask for reasoning before the answer."""
    max_turns: int = Field(10_000, ge=1)
    """An episode ends after this many replies."""

    def model_post_init(self, context: Any) -> None:
        find_stockfish()
        if self.data:
            raise UsageError("chess-game starts from random openings and reads no data; use chess for positions")

    def load(self) -> Iterator[Task]:
        rng = random.Random(0)
        used: set[str] = set()
        for split in ("test", "train"):
            for number in range(self.games):
                board = self._opening(rng, self.opening_plies + number % 2, used)
                moves = [move.uci() for move in board.move_stack]
                yield Task(f"{split}-{number}", self._prompt(board), {"opening": moves, "split": split})

    def step(self, episode: Episode) -> list[Message] | None:
        state = episode.state
        if not state:
            state.update(moves=list(episode.task.data["opening"]), losses=[], misses=0, result=None)
        board = replay(state["moves"])
        side = board.turn
        try:
            move = read_move(self.answer.parse(episode.turns[-1]), board)
        except Invalid:
            state["misses"] += 1
            return self._prompt(board) if state["misses"] < ATTEMPTS else None
        before = self._value(board, side)
        board.push_uci(move)
        state["losses"].append(max(0, before - self._value(board, side)))
        if not self._over(board):
            board.push(best_move(board, self.opponent_depth))
        state.update(moves=[played.uci() for played in board.move_stack], misses=0)
        if not self._over(board):
            return self._prompt(board)
        outcome = board.outcome()
        state["result"] = 0.5 if not outcome or outcome.winner is None else float(outcome.winner == side)
        return None

    def score(self, episode: Episode) -> Score:
        if (result := episode.state["result"]) is None:
            raise Invalid("the game was forfeit")
        return Score(result, success=result == 1)

    def baselines(self) -> Mapping[str, Baseline]:
        def listed(episode: Episode) -> list[str]:
            board = replay(episode.state.get("moves") or episode.task.data["opening"])
            return [self.answer.wrap(move) for move in legal_moves(board)]

        return {"random": listed, "first listed": lambda episode: listed(episode)[:1]}

    def measure(self, episode: Episode, score: Score) -> dict[str, float | tuple[float, float]]:
        """A forfeit adds no loss and a lost position makes blunders free, so forfeits and length stand beside it."""
        losses = episode.state["losses"]
        name = f"centipawn_loss_clamped_at_{self.clamp}"
        return {
            f"{name}_by_move": (sum(losses), len(losses)),
            f"{name}_by_game": (sum(losses) / len(losses), 1) if losses else (0, 0),
            "forfeit_rate": float(episode.state["result"] is None),
            "legal_move_rate": (len(losses), len(episode.turns)),
            "moves_played": len(losses),
        }

    def lock(self) -> dict[str, str]:
        return {"engine": engine_name(find_stockfish())}

    def _opening(self, rng: random.Random, plies: int, used: set[str]) -> chess.Board:
        for _ in range(10_000):
            board = chess.Board()
            while board.ply() < plies and not board.is_game_over():
                board.push(rng.choice(list(board.legal_moves)))
            if board.epd() not in used and not board.is_game_over():
                used.add(board.epd())
                return board
        raise UsageError(f"there are too few openings for {self.games} games; raise env.opening_plies")

    def _prompt(self, board: chess.Board) -> list[Message]:
        return prompt(board.fen(), legal_moves(board), think=self.think)

    def _value(self, board: chess.Board, side: chess.Color) -> int:
        return max(-self.clamp, min(self.clamp, evaluate(board, self.analysis_depth, side)))

    def _over(self, board: chess.Board) -> bool:
        return board.is_game_over() or board.ply() >= self.max_plies
