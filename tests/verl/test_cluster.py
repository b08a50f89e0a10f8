"""Joining a real Ray cluster of two nodes, each with one CPU and one nominal GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import cli, read_lines, sums, write
from rlhub_trainers.backends.verl.head import BOOTSTRAP_FILE, LOOPBACK_VARIABLES

CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, num_gpus=1, include_dashboard=False, object_store_memory=2**27)
print("address", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""
REWARD = """
import os, signal, time, rlhub

def score(reply, task):
    time.sleep(0.01)
    fault = {"t3": "hang", "t4": "crash", "t5": "raise", "t6": "invalid"}.get(task.id) if len(reply) % 2 else None
    if fault == "hang":
        time.sleep(60)
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault:
        raise {"raise": ValueError, "invalid": rlhub.Invalid}[fault]("on purpose")
    return rlhub.Score(len(reply), parsed=[os.environ.get(name) for name in ("RAY_RAYLET_PID", "CUDA_VISIBLE_DEVICES")])

def loses_a_node(reply):
    if not os.path.exists("lost"):
        os.mkdir("lost")
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    return len(reply)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its address, and the environment of a shell on one of its nodes."""
    home = tmp_path_factory.mktemp("home")
    (home / BOOTSTRAP_FILE).write_text("{}")
    env = LOOPBACK_VARIABLES | {"HOME": str(home)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], env=os.environ | env, cwd=home, **pipes) as process:
        yield next(line.split()[1] for line in process.stdout if line.startswith("address")), env


@pytest.fixture
def train(cluster, tiny_model):
    sums(8)
    write("my.py", REWARD)
    recipe = {"env": {"name": "dataset", "data": "sums.csv", "test_share": 0, "timeout": 1}, "model": tiny_model}
    recipe |= {"steps": 1, "group_size": 4, "sampling": {"max_tokens": 6}, "max_failure_share": 1, "device": "cpu"}
    write("recipe.yaml", json.dumps(recipe | {"backend": "verl", "ray_address": cluster[0]}))

    def start(*arguments, reward="score", out="run", status=0):
        command = ["train", "recipe.yaml", "--reward", f"my.py:{reward}", "--out", out, *arguments]
        return cli(*command, status=status, env=cluster[1]).stderr

    return start


def scores(out="run"):
    return [line["score"] for line in read_lines(f"{out}/episodes.jsonl")]


def test_ranks_and_scoring_spread_over_the_nodes_with_the_same_statuses(train):
    assert "on 2 nodes x 1 x cpu" in train("--set", "gpus=2x1")
    train("--backend", "local", out="local")
    assert len({score["parsed"][0] for score in scores() if score["status"] == "ok"} - {None}) == 2
    causes = {(score["feedback"] or "")[:15] for score in scores()}
    assert causes == {"", "no result withi", "its worker died", "ValueError: on ", "on purpose"}
    assert [score | {"parsed": None} for score in scores()] == [score | {"parsed": None} for score in scores("local")]
    assert Path("run/model/model.safetensors").exists()


def test_rewards_run_only_on_a_reserved_gpu(train):
    train("--set", "reserve_gpus=1", "--set", "workers=2")
    [(_, visible)] = {tuple(score["parsed"]) for score in scores() if score["status"] == "ok"}
    assert visible == "0"


def test_calls_on_a_lost_node_run_again_on_another(train):
    assert "a node that ran rewards is gone" in train(reward="loses_a_node")
    assert {score["status"] for score in scores()} == {"ok"}


@pytest.mark.parametrize(
    ("setting", "message"),
    [("gpus=3x1", "needs 3 CPUs, and the cluster has 2 free"), ("gpus=2", "nodes have [1, 1] CPUs")],
)
def test_what_the_cluster_cannot_give_is_refused(train, setting, message):
    assert message in train("--set", setting, status=2)
