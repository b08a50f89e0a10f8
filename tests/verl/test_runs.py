"""Whole runs on verl, through the command."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch

from helpers import RLHUB, cli, read_lines, sums, wait_for, write
from tiny import backend_of, weights

FAULTS = """
import os, psutil, signal, time
from rlhub_trainers import LossTerm, Method, stage

def doomed(tokens):
    if os.environ.get("RANK") == "1" and tokens["doom"].any():
        raise ZeroDivisionError("the cause")
    return tokens.logprobs * 0

class Faults(Method):
    @stage
    def token_loss(self):
        return [LossTerm("doomed", doomed)]

    @stage
    def rows(self, run, rows):
        fault = os.environ.get("FAULT", "") if run.step == 4 else ""
        if fault:
            open("struck", "w").write(str(time.time()))
        for row in rows:
            row.columns["doom"] = float(fault == "loss")
        if fault == "run":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "worker":
            ranks = [child for child in psutil.Process().children(True) if child.name().startswith("ray::Worker")]
            max(ranks, key=lambda rank: rank.pid).kill()
        if fault in ("SIGINT", "SIGTERM"):
            os.killpg(0, getattr(signal, fault))  # as a terminal or a scheduler sends it
"""
RECIPE = """
env: {name: dataset, data: sums.csv, reward: "my.py:score"}
methods: {grpo: {kl: 0.001}, "faults.py:Faults": {}}
backend: verl
gpus: 2
device: cpu
steps: 6
minibatches: 2
checkpoint_every: 2
warm_start: {steps: 1}
optimizer: {lr: 0.01}
sampling: {max_tokens: 4}
eval: {samples: 32}
"""


@pytest.fixture(autouse=True)
def files(in_own_folder, tiny_model, monkeypatch, tmp_path_factory):
    sums()
    write("my.py", "def score(reply): return min(sum('a' <= c <= 'h' for c in reply), 8) / 8")
    write("faults.py", FAULTS)
    write("recipe.yaml", f"{RECIPE}model: {tiny_model}")
    yield
    wait_for(lambda: not left_behind(), 5)


def left_behind():
    """Every process of a run inherits the test's own folder."""
    others = [process for process in psutil.process_iter(["cwd", "name"]) if process.pid != os.getpid()]
    return [process.info for process in others if process.info["cwd"] == os.getcwd()]


def train(*arguments, out="run", fault="", status=0):
    command = [*RLHUB, "train", "recipe.yaml", "--out", out, "--json", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"FAULT": fault}, start_new_session=True, timeout=600
    )
    assert done.returncode == status, done.stderr
    assert status < 0 or (not left_behind() and "Traceback" not in done.stderr), done.stderr
    return done


def assert_stopped_soon_at(checkpoint, tiny_model):
    assert time.time() - float(Path("struck").read_text()) < 60
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["checkpoints"]["last"]) == ("stopped", f"checkpoints/{checkpoint}")
    backend = backend_of(tiny_model)
    backend.load(Path("run/checkpoints", checkpoint))
    assert backend.optimizer.state and backend.reference


def test_a_tiny_model_learns_and_the_sampler_agrees_with_the_trainer():
    result = json.loads(train("--steps", 40, "--set", "checkpoint_every=40").stdout)["results"]["dataset"]
    assert result["before"]["mean"] < 0.3 and result["after"]["mean"] > 0.8
    steps = [line for line in read_lines("run/metrics.jsonl") if line["phase"] == "train"]
    assert max(step["sampler_gap"] for step in steps) < 1e-4 and steps[-1]["loss/kl"] > 0


def test_a_killed_run_resumes_to_the_same_weights_and_episodes():
    train(fault="run", status=-signal.SIGKILL)
    wait_for(lambda: not left_behind(), 10)
    assert "from step-000002\n" in train().stderr
    train(out="unbroken")
    assert torch.equal(weights("run/model"), weights("unbroken/model"))
    assert read_lines("run/episodes.jsonl") == read_lines("unbroken/episodes.jsonl")


def test_a_loss_that_raises_on_one_rank_ends_the_run_with_the_cause(tiny_model):
    assert "the loss failed on rank 1 (ZeroDivisionError: the cause)" in train(fault="loss", status=1).stderr
    assert_stopped_soon_at("step-000003", tiny_model)


def test_a_killed_worker_ends_the_run_and_it_goes_on_with_fewer_ranks(tiny_model, monkeypatch):
    said = train(fault="worker", status=1).stderr.splitlines()[-1]
    assert "the worker of rank" in said and "died (it was killed" in said and "--out run to resume" in said
    assert_stopped_soon_at("step-000002", tiny_model)
    logs = Path(said.partition("logs are in ")[2].partition(". ")[0])
    assert list(logs.glob("session_*/logs/worker-*.err"))
    subprocess.run(["rm", "-r", logs], check=True)
    said = train("--set", "gpus=1").stderr
    assert "it ran on verl (2 x cpu, float32), and goes on with verl (cpu, float32)" in said and "step 6/6" in said
    train("--backend", "local", out="local")
    assert (weights("run/model") - weights("local/model")).abs().mean() < 1e-4


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_to_the_whole_group_saves_a_checkpoint(tiny_model, name):
    assert f"stopped by {name}" in train(fault=name, status=1).stderr
    last = json.loads(Path("run/summary.json").read_text())["checkpoints"]["last"]
    assert last[-1] in "34"  # the update may have begun
    assert_stopped_soon_at(Path(last).name, tiny_model)


def test_ctrl_c_while_it_starts_leaves_nothing():
    with subprocess.Popen([*RLHUB, "train", "recipe.yaml"], stderr=subprocess.PIPE, start_new_session=True) as run:
        wait_for(lambda: any(process["name"].startswith("ray::") for process in left_behind()))
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGINT)
        assert run.wait(60) == 130 and not left_behind()


def test_the_check_passes_in_bf16_with_lora():
    checks = json.loads(train("--check", "--set", "lora.rank=2", "--set", "precision=bf16").stdout)["checks"]
    assert [check["status"] for check in checks] == ["ok"] * 6 and not Path("run").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("device=auto", "asks for 2 GPUs, and this machine has 0"),
        ("gpus=2x4", "set ray_address"),
        ("reserve_gpus=1", "this machine has 0 GPUs"),
        ("verl.rollout.gpu_memory_utilisation=0.3", "did you mean 'gpu_memory_utilization'"),
        ("model=./absent", "there is no model folder|cannot load the model"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(setting, message):
    said = cli("train", "recipe.yaml", "--out", "run", "--set", setting, status=2).stderr.splitlines()[-1]
    assert any(part in said for part in message.split("|")) and not Path("run").exists() and not left_behind()
