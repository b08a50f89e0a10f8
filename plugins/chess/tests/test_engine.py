import os
import signal
import sqlite3

import chess
import pytest

import rlhub
from helpers import tagged, values, wait_for, write
from rlhub import Episode, Group, Turn, UsageError
from rlhub_chess import engine
from rlhub_chess.environment import Chess
from rlhub_chess.games import ChessGame

pytestmark = pytest.mark.real

MATE = "7k/5ppp/8/8/8/8/1q3PPP/R3R1K1 w - - 0 1"
MIDDLE = "r1bq1rk1/pp2bppp/2n1pn2/2pp4/3P1B2/2P1PN1P/PP1N1PP1/R2QKB1R w KQ - 1 8"


@pytest.fixture(autouse=True)
def stockfish(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    try:
        engine.find_stockfish()
    except UsageError as error:
        pytest.skip(str(error))


def test_values_cover_every_move_and_a_mate_has_a_score():
    found = engine.move_values(MATE, 6)
    assert len(found) == chess.Board(MATE).legal_moves.count()
    assert engine.win_probability(found["a1a8"]) == engine.win_probability(found["e1e8"]) == 1
    assert engine.win_probability(100) == pytest.approx(0.591026, abs=1e-6)


def test_values_depend_on_nothing_but_the_position(monkeypatch):
    monkeypatch.setattr(engine, "_cached", lambda *_: None)
    first = engine.move_values(MIDDLE, 7)
    engine.move_values(MIDDLE, 9)
    assert engine.move_values(MIDDLE, 7) == first
    dying = engine._engine()
    os.kill(dying.transport.get_pid(), signal.SIGKILL)
    wait_for(dying.returncode.done)
    assert engine.move_values(MIDDLE, 7) == first


def test_values_are_cached_by_position_and_depth():
    engine.move_values(MATE, 3)
    with sqlite3.connect("rlhub/chess.sqlite") as database:
        database.execute("""update moves set value = '{"from": 1}'""")
    assert engine.move_values(MATE, 3) == {"from": 1} != engine.move_values(MATE, 4)


@pytest.mark.parametrize(("mode", "best", "garbage"), [("winrate_vs_best", 0, -2), ("winrate", 1, -1), ("rank", 1, -1)])
def test_garbage_scores_below_the_worst_blunder(mode, best, garbage):
    env = Chess(data=write("one.fen", MATE), reward={"name": "chess-engine", "mode": mode})
    [task] = env.tasks()
    [group] = rlhub.score(env, [{"task": task.id, "replies": tagged("e1e8", "a1a2", "e1e2", "0000")}])
    mate, quiet, blunder, invalid = values(group.scores)
    assert mate == best > quiet > blunder > invalid == garbage
    assert [score.success for score in group.scores] == [True, False, False, False]


def test_positions_without_a_solution_are_scored_by_the_engine():
    env = Chess(data=write("one.fen", MIDDLE))
    [task] = env.tasks()
    [group] = rlhub.score(env, [{"task": task.id, "replies": tagged(*task.data["legal"])}])
    assert max(values(group.scores)) == 0 and "Stockfish" in env.lock()["engine"]


def test_the_pool_advances_a_ply_and_a_forfeit_swaps_colours():
    pool = Chess(engine_play=True).stream()

    def step(state, *replies):
        state, tasks = pool.draw(state, 2)
        for task in tasks:
            state = pool.advance(state, Group(task, [Episode(task, [Turn([], r)]) for r in tagged(*replies)], []))
        return state

    state = step({}, "x", "x", "a2a3", "h2h3")
    assert state["games"][0]["moves"] == ["a2a3"] and len(state["games"][1]["moves"]) == 1
    state = step(state, "x", "x", "x", "a7a6")
    assert len(state["games"][0]["moves"]) == 2
    assert state["games"][1] == {"moves": [], "policy_is_white": True}


def test_whole_games_report_centipawn_loss_and_forfeits(server):
    def first_listed_as_white(request):
        position, moves = request["messages"][-1]["content"].split("Allowed moves: ")
        return tagged(moves.split(",")[0])[0] if " w " in position else "I resign"

    server.answer = first_listed_as_white
    summary = rlhub.evaluate(ChessGame(games=2, analysis_depth=4, max_plies=40), model="m", base_url=server.url)
    result = summary["results"]["chessgame"]
    measures = result["model"]["measures"]
    assert measures["forfeit_rate"] == 0.5 and result["model"]["invalid"] == 1
    assert len(server.requests) == 2 * measures["moves_played"] + 3
    assert measures["centipawn_loss_clamped_at_1000_by_move"] > 30
    assert result["baselines"]["random"]["measures"]["forfeit_rate"] == 0
