from rlhub import Lazy, hookimpl


@hookimpl
def rlhub_environments() -> dict[str, Lazy]:
    return {
        "chess": Lazy("rlhub_chess.environment:Chess", "Choose a move in a chess position from a list."),
        "chess-game": Lazy("rlhub_chess.games:ChessGame", "Play whole games against Stockfish."),
    }


@hookimpl
def rlhub_rewards() -> dict[str, Lazy]:
    return {
        "chess-puzzle": Lazy("rlhub_chess.reward:puzzle", "1 for the puzzle's move or any mate, 0 for another move."),
        "chess-engine": Lazy("rlhub_chess.reward:EngineReward", "The move's win probability, by Stockfish."),
    }


@hookimpl
def rlhub_methods() -> dict[str, Lazy]:
    return {"vam": Lazy("rlhub_chess.method:Vam", "Verbalized Action Masking: prune wrong actions and sample again.")}
