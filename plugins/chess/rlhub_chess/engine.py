"""Stockfish, set up so that a position always gets the same values."""

import json
import math
import os
import shutil
import sqlite3
import threading
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import chess
import chess.engine

from rlhub import UsageError

MATE = 100_000

_running: dict[str, chess.engine.SimpleEngine] = {}


def find_stockfish() -> str:
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/games"])
    if found := shutil.which(os.environ.get("STOCKFISH") or "stockfish", path=search):
        return found
    raise UsageError(
        "Stockfish was not found; install it (`apt install stockfish` or `brew install stockfish`), "
        "or set STOCKFISH to its path"
    )


@cache
def engine_name(path: str) -> str:
    try:
        with chess.engine.SimpleEngine.popen_uci(path, timeout=60) as engine:
            return engine.id["name"]
    except (chess.engine.EngineError, OSError, KeyError) as error:
        raise UsageError(f"{path} does not answer as Stockfish ({error}); reinstall it, or set STOCKFISH") from None


def win_probability(centipawns: int) -> float:
    return 1 / (1 + math.exp(-0.00368208 * centipawns))


def best_move(board: chess.Board, depth: int) -> chess.Move:
    move = _engine().play(board, chess.engine.Limit(depth=depth), game=object()).move
    assert move is not None
    return move


def evaluate(board: chess.Board, depth: int, side: chess.Color) -> int:
    """In centipawns, for `side`."""
    if outcome := board.outcome():
        return 0 if outcome.winner is None else MATE if outcome.winner == side else -MATE
    found = _engine().analyse(board, chess.engine.Limit(depth=depth), game=object(), info=chess.engine.INFO_SCORE)
    return found["score"].pov(side).score(mate_score=MATE)


def move_values(fen: str, depth: int) -> dict[str, int]:
    """Centipawns for the mover after each legal move. Workers and runs share them through a cache on disk."""
    board = chess.Board(fen)
    key = f"{_engine().id['name']}|{depth}|{board.epd()} {board.halfmove_clock}"
    if stored := _cached("select value from moves where key = ?", key):
        return json.loads(stored[0])
    lines = _engine().analyse(
        board,
        chess.engine.Limit(depth=depth),
        multipv=board.legal_moves.count(),
        game=object(),  # a new game: what the hash table holds from other positions would change the values
        info=chess.engine.INFO_SCORE | chess.engine.INFO_PV,
    )
    values = {line["pv"][0].uci(): line["score"].pov(board.turn).score(mate_score=MATE) for line in lines}
    if len(values) != board.legal_moves.count():
        raise chess.engine.EngineError(f"Stockfish scored {len(values)} of {board.legal_moves.count()} moves")
    _cached("insert or ignore into moves values (?, ?)", key, json.dumps(values))
    return values


def _engine() -> chess.engine.SimpleEngine:
    """This process's warm engine, started again if it has died."""
    path = find_stockfish()
    if path not in _running or _running[path].returncode.done():
        engine = _running[path] = chess.engine.SimpleEngine.popen_uci(path, timeout=None)
        engine.configure({"Threads": 1, "Hash": 16})
        threading.Thread(target=_close_at_exit, args=[engine], daemon=True).start()
    return _running[path]


def _close_at_exit(engine: chess.engine.SimpleEngine) -> None:
    """Python waits for python-chess's thread before it runs `atexit`, so that would be too late."""
    threading.main_thread().join()
    engine.close()


def _cached(statement: str, *values: str) -> tuple[str] | None:
    """A cache that cannot be opened costs only time."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rlhub"
    with suppress(OSError, sqlite3.Error):
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "chess.sqlite")) as database, database:
            database.execute("create table if not exists moves (key text primary key, value text)")
            return database.execute(statement, values).fetchone()
    return None
