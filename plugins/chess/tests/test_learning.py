"""SmolLM2-135M-Instruct, through the command that users call."""

import json

import pytest

from helpers import cli, read_lines


def train(*arguments):
    return json.loads(cli("train", *arguments, "--out", "run", "--json", env={"OMP_NUM_THREADS": "2"}).stdout)


def legal(result, stage):
    return result["results"]["chess"][stage]["measures"]["legal_move_rate"]


@pytest.mark.real
def test_a_real_model_trains_in_play_against_stockfish():
    train("chess/engine-play", "--steps", 2, "--set", "eval.limit=1", "--set", "methods.vam.rounds=1")
    steps = [line for line in read_lines("run/metrics.jsonl") if line["phase"] == "train"]
    assert [step["failed"] for step in steps] == [0, 0]
    assert max(step["grad_norm"] for step in steps) > 0 and max(step.get("sampler_gap", 0) for step in steps) < 1e-4
    assert len({line["data"]["fen"] for line in read_lines("run/episodes.jsonl") if line["phase"] == "train"}) > 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", pytest.param("verl", marks=pytest.mark.verl)])
def test_the_demo_learns_legal_moves(backend):
    result = train("chess/demo", "--backend", backend)
    assert legal(result, "before") < 0.3 and legal(result, "after") >= 0.9


@pytest.mark.slow
def test_the_demo_learns_on_lichess_puzzles(public_data):
    result = train("chess/demo", "--data", public_data / "chess/lichess_db_puzzle.csv")
    assert legal(result, "after") > legal(result, "before") + 0.5


@pytest.mark.slow
def test_the_skill_recipe_beats_both_baselines():
    result = train("chess/skill")["results"]["chess"]
    lowest = result["after"]["success_interval"][0]
    assert all(lowest > baseline["success_interval"][1] for baseline in result["baselines"].values())
