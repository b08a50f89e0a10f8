"""One decision an episode: a position, and a list of moves to choose from."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import chess
from pydantic import Field

from rlhub import Baseline, Environment, Episode, Invalid, Score, Task, TaskStream, Turn, UsageError
from rlhub.hashing import digest
from rlhub.options import Words
from rlhub.rewards import as_reward, functions_of

from .data import Filter, Position, read_positions
from .engine import engine_name, find_stockfish
from .engine_play import GamePool
from .generator import Family, generate, mates
from .moves import legal_moves, prompt, read_move
from .reward import EngineReward, puzzle


class Chess(Environment):
    """Choose a move in a chess position from a list.

    Without --data, positions are generated mates in one. --data takes a Lichess puzzle CSV, any table with a FEN
    column, PGN games, or FEN or EPD lines. Puzzles are scored by their move, other positions by Stockfish.
    """

    family: Family = "mate-in-one"
    """The kind of generated position."""
    size: int = Field(2000, ge=1)
    """How many positions to generate."""
    seed: int = 0
    """For the generator and the lists of moves."""
    themes: Words = []
    """Keep Lichess puzzles with any of these themes."""
    min_rating: int | None = None
    """Keep Lichess puzzles rated at least this."""
    max_rating: int | None = None
    """Keep Lichess puzzles rated at most this."""
    max_moves: int | None = Field(None, ge=2)
    """List only this many moves, shuffled: one solution, and wrong ones drawn at random."""
    shuffle: bool = False
    """Shuffle the full list, which otherwise keeps python-chess's order."""
    think: bool = False
    """Ask for reasoning before the answer."""
    show_legal: bool = False
    """Print all legal moves as well as the allowed ones."""
    engine_play: bool = False
    """Train on the positions of running games against Stockfish. Held-out positions stay as they are."""
    opponent_depth: int = Field(1, ge=1)
    """Stockfish's search depth in those games."""

    def model_post_init(self, context: Any) -> None:
        if self.engine_play and self.max_moves:
            raise UsageError("env.max_moves needs puzzles, which env.engine_play does not give; unset one")

    def load(self) -> Iterator[Task]:
        seen = set()
        for position in self._positions():
            identity = position.id or digest(position.board.epd())
            if (position.id or identity not in seen) and not position.board.is_game_over():
                seen.add(identity)
                task = self.task_for(position.board, position.solution, identity, **position.extra)
                if not task.data["solution"] and self.reward is None and self._scored_as_puzzles:
                    raise UsageError(f"{task.data['fen']} has no known solution; add it, or use --reward chess-engine")
                yield task
        if not seen:
            raise UsageError(f"{self.data} has no position to play; check it, and env.themes and the rating limits")

    def task_for(self, board: chess.Board, known: Sequence[str], identity: str, **extra: Any) -> Task:
        legal = legal_moves(board)
        solution = sorted({*known, *(move.uci() for move in mates(board))})
        rng = random.Random(f"{self.seed}:{identity}")
        allowed = list(legal)
        if self.max_moves:
            if not solution:
                raise UsageError(f"env.max_moves needs puzzles, and {board.fen()} has no known solution; unset it")
            wrong = [move for move in legal if move not in solution]
            allowed = [rng.choice(solution), *rng.sample(wrong, min(len(wrong), self.max_moves - 1))]
        if self.max_moves or self.shuffle:
            rng.shuffle(allowed)
        data = {"fen": board.fen(), "legal": legal, "solution": solution, **extra}
        return self.restrict(Task(identity, [], data), allowed)

    def actions(self, task: Task) -> Sequence[str]:
        return task.data["allowed"]

    def restrict(self, task: Task, actions: Sequence[str]) -> Task:
        legal = task.data["legal"] if self.show_legal else ()
        messages = prompt(task.data["fen"], actions, think=self.think, legal=legal)
        return replace(task, messages=messages, data={**task.data, "allowed": list(actions)})

    def parse(self, turn: Turn, task: Task) -> str:
        move = self._legal_move(turn, task)
        if move not in task.data["allowed"]:
            raise Invalid(f"{move} is legal, but it is not in the list")
        return move

    def default_reward(self) -> Any:
        return puzzle if self._scored_as_puzzles else EngineReward()

    def reference(self, task: Task) -> str | None:
        listed = [move for move in task.data["solution"] if move in task.data["allowed"]]
        return self.answer.wrap(listed[0]) if listed else None

    def baselines(self) -> Mapping[str, Baseline]:
        def listed(episode: Episode) -> list[str]:
            return [self.answer.wrap(move) for move in self.actions(episode.task)]

        return {"random": listed, "first listed": lambda episode: listed(episode)[:1]}

    def measure(self, episode: Episode, score: Score) -> dict[str, float]:
        data = episode.task.data
        try:
            move = self._legal_move(episode.turns[-1], episode.task)
        except Invalid:
            move = None
        measures = {"legal_move_rate": float(move is not None)}
        if data["solution"]:
            measures["puzzle_accuracy"] = float(move in data["solution"] and move in data["allowed"])
        return measures

    def stream(self) -> TaskStream | None:
        return GamePool(self) if self.engine_play else None

    def split_key(self, task: Task) -> str:
        """Neighbouring positions of one game are near copies, so a game stays in one split."""
        return task.data.get("game") or task.data["fen"].rsplit(" ", 2)[0]

    def lock(self) -> dict[str, str]:
        rewards = [part.function for part in functions_of(as_reward(self.reward or self.default_reward()))]
        uses_engine = self.engine_play or any(isinstance(reward, EngineReward) for reward in rewards)
        return {"engine": engine_name(find_stockfish())} if uses_engine else {}

    def _legal_move(self, turn: Turn, task: Task) -> str:
        text = self.answer.parse(turn)
        return text if text in task.data["legal"] else read_move(text, chess.Board(task.data["fen"]))

    def _positions(self) -> Iterator[Position]:
        wanted = Filter(frozenset(theme.lower() for theme in self.themes), self.min_rating, self.max_rating)
        if self.data:
            return read_positions(self.data, wanted)
        if not wanted.admits({}):
            raise UsageError("generated positions have no themes or ratings; pass --data, or set env.family")
        return map(Position, islice(generate(self.family, self.seed), self.size))

    @cached_property
    def _scored_as_puzzles(self) -> bool:
        first = islice(self._positions(), 200) if self.data else ()
        return not self.engine_play and all(position.solution or mates(position.board) for position in first)
