"""Real processes are killed at chosen points, and must end where an unbroken run does."""

import json
import signal
from pathlib import Path

import pytest
import torch

import rlhub_trainers
from helpers import cli, read_lines, sums, write
from tiny import weights

FAULTS = """
import os, signal, time, torch
from rlhub_trainers import Method, stage

def strike(place, step):
    if os.environ.get("FAULT", "").startswith(f"{place} {step} "):
        os.kill(os.getpid(), getattr(signal, os.environ.pop("FAULT").split()[2]))
        return True

class Faults(Method):
    @stage
    async def rollout(self, run, tasks, proceed):
        import asyncio
        run.state(self)["draws"] = run.state(self).get("draws", 0) + run.random(self).random()
        groups = await proceed(tasks)
        if strike("rollout", run.step):
            await asyncio.sleep(600)
        return groups

    @stage
    def before_step(self, run, step):
        step.rate /= run.state(self)["draws"] + 1
        strike("update", run.step)
        save = type(run.backend).save
        run.backend.save = lambda folder: (save(run.backend, folder), strike("checkpoint", run.step))
"""
RECIPE = """
env: {name: dataset, data: sums.csv, reward: "my.py:score"}
methods: {grpo: {kl: 0.01}, "faults.py:Faults": {}}
steps: 5
tasks_per_step: 4
group_size: 4
minibatches: 2
checkpoint_every: 2
device: cpu
warm_start: {steps: 2}
optimizer: {lr: 0.003, warmup_steps: 2, schedule: cosine}
sampling: {max_tokens: 6}
eval: {every: 5}
"""


@pytest.fixture(autouse=True)
def files(in_own_folder):
    sums()
    write("my.py", "def score(reply): return sum(map(str.islower, reply))")
    write("faults.py", FAULTS)


def untimed(path):
    return [{key: value for key, value in line.items() if "seconds" not in key} for line in read_lines(path)]


@pytest.mark.parametrize(
    ("fault", "extra", "status", "resumes_from"),
    [
        ("checkpoint 4 SIGKILL", "", -signal.SIGKILL, "step-000002"),
        ("update 3 SIGKILL", "lora: {rank: 4}", -signal.SIGKILL, "step-000002"),
        ("rollout 1 SIGKILL", "", -signal.SIGKILL, "step-000000-warm-000002"),
        ("rollout 4 SIGTERM", "", 1, "step-000003"),
        ("update 3 SIGINT", "", 1, "step-000003"),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights_and_logs(tiny_model, capfd, fault, extra, status, resumes_from):
    recipe = write("recipe.yaml", RECIPE + extra)
    cli("train", recipe, "--model", tiny_model, "--out", "run", status=status, env={"FAULT": fault})
    assert not Path("run/model").exists()
    summary = rlhub_trainers.train(recipe, model=tiny_model, out="run")
    assert f"from {resumes_from}\n" in capfd.readouterr().err
    unbroken = rlhub_trainers.train(recipe, model=tiny_model, out="unbroken")
    assert torch.equal(weights("run/model"), weights("unbroken/model"))
    assert not torch.equal(weights("run/model"), weights(tiny_model))
    assert summary == unbroken | {"folder": "run"}
    assert read_lines("run/episodes.jsonl") == read_lines("unbroken/episodes.jsonl")
    assert untimed("run/metrics.jsonl") == untimed("unbroken/metrics.jsonl")
    assert {f"checkpoints/{path.name}" for path in Path("run/checkpoints").iterdir()} == {
        *summary["checkpoints"].values()
    }


def test_a_users_table_and_function_train_without_touching_the_network(tiny_model):
    # Every Python process of the run, workers too, records any attempt and is stopped from making it.
    watch = """
import sys
def hook(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        open("attempts", "a").write(f"{event} {arguments}")
        raise OSError("no network")
sys.addaudithook(hook)
open("watched", "a").write("x")
"""
    write("site/sitecustomize.py", watch)
    env = {"PYTHONPATH": str(Path("site").resolve()), "HF_TOKEN": "hf_canary_123"}
    command = ["train", "dataset", "--data", "sums.csv", "--reward", "my.py:score", "--model", tiny_model]
    command += ["--steps", 2, "--set", "sampling.max_tokens=4", "--out", "run"]
    done = cli(*command, env=env)
    assert "baseline: constant" in done.stdout and "step 2/2" in done.stderr
    assert len(Path("watched").read_text()) > 1 and not Path("attempts").exists()
    assert not [path for path in Path("run").rglob("*") if path.is_file() and b"canary" in path.read_bytes()]
    assert json.loads(Path("run/run.json").read_text())["lock"]["plugins"] == {"rlhub": "0.1.0"}
