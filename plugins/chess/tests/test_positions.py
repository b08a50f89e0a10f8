from itertools import islice

import chess
import pytest

import rlhub
from helpers import cli, statuses, tagged, values, write
from rlhub import Invalid, UsageError
from rlhub.recipes import build_environments, load_recipe, packaged_recipes
from rlhub_chess.environment import Chess
from rlhub_chess.generator import generate
from rlhub_chess.moves import read_move

CASTLING = "r3k2r/8/8/8/8/8/P7/R3K2R w KQkq - 0 1"
# After ...Kh8, either rook mates; the puzzle names only one of them.
PUZZLES = (
    "PuzzleId,FEN,Moves,Rating,Themes\n"
    "00001,6k1/5ppp/8/8/8/8/5PPP/R3R1K1 b - - 0 1,g8h8 e1e8,600,mate mateIn1\n"
    "00002,rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1,e2e4 c7c5,1.500,opening\n"
)


def tasks(split="all", **options):
    return list(Chess(**options).tasks(split))


def score(replies, **options):
    env = Chess(data=write("puzzles.csv", PUZZLES), **options)
    return rlhub.score(env, [{"task": "00001", "replies": replies}])[0].scores


@pytest.mark.parametrize("text", ["e1g1", "e1h1", "O-O", "0-0", "E1G1"])
def test_castling_is_one_move_however_it_is_spelt(text):
    assert read_move(text, chess.Board(CASTLING)) == "e1g1"


@pytest.mark.parametrize("text", ["0000", "--", "Z0", "@@@@", "a2a5", "a2a3 a2a4", "a2a3q", "P@a3", "x" * 10**6])
def test_null_and_illegal_moves_are_invalid(text):
    with pytest.raises(Invalid):
        read_move(text, chess.Board(CASTLING))


@pytest.mark.parametrize("family", ["mate-in-one", "back-rank"])
def test_generated_positions_are_legal_mates_whose_moves_read_back(family):
    boards = list(islice(generate(family, 0), 60))
    assert boards == list(islice(generate(family, 0), 60)) and {board.turn for board in boards} == {True, False}
    for board in boards:
        assert board.is_valid() and any(board.gives_checkmate(move) for move in board.legal_moves)
        assert all(read_move(board.san(move), board) == move.uci() for move in board.legal_moves)


def test_train_and_test_share_no_position_whatever_their_seeds():
    train = {task.data["fen"] for seed in (0, 1) for task in tasks("train", size=300, seed=seed)}
    test = {task.data["fen"] for seed in (0, 1, 2) for task in tasks("test", size=300, seed=seed)}
    assert len(test) > 50 and not train & test


def test_every_mate_counts_and_garbage_is_below_a_wrong_move():
    group = score([*tagged("e1e8", "a1a8", "Ra8#", "h2h3", "0000", "e1e9"), "e1e8", "".join(tagged("e1e8", "a1a8"))])
    assert values(group) == [1, 1, 1, 0, -1, -1, -1, -1]
    assert group[2].parsed == "a1a8"


def test_the_list_is_enforced_from_data():
    [task, _] = tasks(data=write("puzzles.csv", PUZZLES), max_moves=3)
    unlisted = next(move for move in task.data["legal"] if move not in task.data["allowed"])
    assert statuses(score(tagged(*task.data["allowed"], unlisted), max_moves=3)) == ["ok"] * 3 + ["invalid"]
    assert task.messages[-1]["content"].endswith("Allowed moves: " + ", ".join(task.data["allowed"]))


def test_a_short_list_holds_one_solution_in_no_fixed_place():
    places = [[move in task.data["solution"] for move in task.data["allowed"]] for task in tasks(size=400, max_moves=4)]
    assert all(sum(place) == 1 for place in places)
    assert all(70 < sum(column) < 130 for column in zip(*(place for place in places if len(place) == 4), strict=True))


def test_puzzles_are_filtered_and_start_after_the_opponents_move():
    write("puzzles.csv", PUZZLES)
    [opening] = tasks(data="puzzles.csv", min_rating=1000)
    assert opening.data["solution"] == ["c7c5"] and " b " in opening.data["fen"]
    assert [task.id for task in tasks(data="puzzles.csv", themes="MateIn1,fork")] == ["00001"]
    with pytest.raises(UsageError, match="env.themes"):
        tasks(data="puzzles.csv", themes="fork")


def test_pgn_fen_and_epd_files():
    write("games.pgn", '[Event "a"]\n\n1. f3 e5 2. g4 Qh4# 0-1\n\n[Event "b"]\n\n1. e4 e5 (1... c5) 2. Nf3 *\n')
    found = tasks(data="games.pgn")
    assert len(found) == 6 and found[3].data["solution"] == ["d8h4"]
    assert len({task.data["game"] for task in tasks("test", data="games.pgn")}) == 1
    write("list.fen", f"# mine\n{CASTLING}\n\n{chess.Board().epd()} bm e4 Nf3;\n")
    assert [task.data["solution"] for task in tasks(data="list.fen")] == [[], ["e2e4", "g1f3"]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.fen", "8/8/8/8/8/8/8/8 w - - 0 1", "line 1.*not a legal position"),
        ("a.pgn", "1. e4 e5 2. Ke3 *", "game 1"),
        ("a.csv", PUZZLES.replace("g8h8 e1e8", "g8h8 e1d8"), "row 1.*not a legal move"),
        ("a.csv", PUZZLES.replace("e2e4 c7c5", "e2e4"), "row 2.*best_move"),
    ],
)
def test_a_bad_file_names_the_place(name, text, message):
    with pytest.raises(UsageError, match=message):
        tasks(data=write(name, text))


def test_a_folder_gives_all_its_files_and_a_game_ends_at_a_null_move():
    write("set/games.pgn", "1. e4 f6 2. Qh5+ -- 3. Qxe8 a6 *")
    write("set/puzzles.csv", PUZZLES)
    assert len(tasks(data="set")) == 3 + 2


def test_the_report_stands_beside_both_baselines(server):
    server.answer = lambda request: tagged(request["messages"][-1]["content"].split("moves: ")[1].split(",")[0])[0]
    summary = rlhub.evaluate(Chess(size=60, max_moves=2), model="m", base_url=server.url, split="all")
    result = summary["results"]["chess"]
    assert result["baselines"]["random"]["measures"] == {"legal_move_rate": pytest.approx(1), "puzzle_accuracy": 0.5}
    assert result["model"]["measures"] == result["baselines"]["first listed"]["measures"]


@pytest.mark.parametrize("arguments", ["chess --reward chess-engine", "chess --set env.engine_play=true", "chess-game"])
def test_without_stockfish_the_error_says_how_to_install_it(arguments):
    done = cli("train", *arguments.split(), status=2, env={"STOCKFISH": "/no/such/engine"})
    assert "apt install stockfish" in done.stderr


@pytest.mark.parametrize("name", packaged_recipes("chess"))
def test_every_recipe_loads(name):
    assert next(build_environments(load_recipe(name))[0][0].tasks("test")).data["solution"]


@pytest.mark.real
@pytest.mark.parametrize(("name", "count"), [("lichess_db_puzzle.csv", 750), ("lichess_puzzles_sortkey.csv", 500)])
def test_every_lichess_reference_scores(public_data, name, count):
    env = Chess(data=public_data / "chess" / name)
    groups = rlhub.score(env, [{"task": task.id, "replies": [env.reference(task)]} for task in env.tasks()])
    assert [group.scores[0].value for group in groups] == [1] * count
