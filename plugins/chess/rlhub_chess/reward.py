"""The rewards for one move. `parsed` is already a legal, allowed move; anything else scored below them."""

from typing import Any, Literal

from pydantic import Field

from rlhub import Reward, Score, bounded

from .engine import find_stockfish, move_values, win_probability


@bounded(0, 1)
def puzzle(parsed: str, solution: list[str]) -> bool:
    """1 for the puzzle's move or any mate, 0 for another move."""
    if not solution:
        raise ValueError("this position has no known solution; use --reward chess-engine")
    return parsed in solution


class EngineReward(Reward):
    """The move's win probability, by Stockfish.

    Success is the puzzle's move where there is one, else any move that the engine rates best.
    """

    depth: int = Field(8, ge=1, le=40)
    """The search depth for every legal move."""
    mode: Literal["winrate_vs_best", "winrate", "rank"] = "winrate_vs_best"
    """The win probability less the best legal move's, the probability itself, or its rank from 0 to 1."""

    def model_post_init(self, context: Any) -> None:
        find_stockfish()

    @property
    def bounds(self) -> tuple[float, float]:
        return (-1, 0) if self.mode == "winrate_vs_best" else (0, 1)

    def __call__(self, replies: list[str], parsed: list[str], fen: str, solution: list[str]) -> list[Score]:
        values = move_values(fen, self.depth)
        levels = sorted(set(values.values()))
        scores = []
        for move in parsed:
            chance = win_probability(values[move])
            rewards = {
                "winrate": chance,
                "winrate_vs_best": chance - win_probability(levels[-1]),
                "rank": levels.index(values[move]) / (len(levels) - 1) if len(levels) > 1 else 1.0,
            }
            success = move in solution if solution else values[move] == levels[-1]
            scores.append(Score(rewards[self.mode], success=success, parts={"win_probability": chance}))
        return scores
