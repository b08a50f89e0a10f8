"""verl's own trainer, unmodified, on what `rlhub export verl` writes."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path
from statistics import mean

import pytest

import rlhub
from helpers import cli, read_lines, write

ENVIRONMENT = """
import os, rlhub

class Capitals(rlhub.Environment):
    def load(self):
        return [self.task(f"Shout {n}.", bonus=n / 1000) for n in range(40)]

    def step(self, episode):
        return "Again." if len(episode.turns) == 1 else None

    def score(self, episode, bonus: float):
        if episode.reply.startswith("0"):
            raise rlhub.Invalid
        if episode.reply.startswith("1"):
            raise ValueError("now and then")
        return sum("A" <= c <= "Z" for turn in episode.turns for c in turn.reply) - 9 + bonus

def dies(replies):
    if any(replies) and os.path.exists("dead"):
        raise ConnectionError("the judge is down")
    return [len(reply) for reply in replies]
"""
RECIPE = {"env": "capitals.py:Capitals", "device": "cpu", "sampling": {"max_tokens": 2}, "optimizer": {"lr": 0.02}}


def main_ppo(tiny_model, *arguments, **keys):
    write("capitals.py", ENVIRONMENT)
    write("recipe.yaml", json.dumps(RECIPE | keys))
    cli("export", "verl", "recipe.yaml", "--model", tiny_model, "--out", "an export", *arguments)
    write("dead", "")
    command = ["sh", Path("an export/train.sh").resolve(), f"trainer.rollout_data_dir={Path('dumps').resolve()}"]
    return subprocess.run(command, capture_output=True, text=True, cwd="/", timeout=900)


def test_it_learns_a_two_turn_environment_with_the_rewards_of_rlhub_score(tiny_model):
    done = main_ppo(tiny_model, steps=16, methods={"grpo": {"kl": 0.001}})
    assert done.returncode == 0, done.stderr[-5000:]
    means = []
    for step in range(1, 17):
        groups = defaultdict(lambda: defaultdict(list))
        for line in read_lines(f"dumps/{step}.jsonl"):
            prompt, rollout, _ = line["uid"].rsplit("_", 2)
            if line["gts"] and not prompt.startswith("pad"):
                groups[prompt, line["gts"]][rollout].append(line)
        values = []
        for (_, task), rollouts in groups.items():
            replies = [[line["output"] for line in turns] for turns in rollouts.values()]
            [group] = rlhub.score("capitals.py:Capitals", [{"task": task, "replies": replies}], workers=1)
            values += (own := [turns[-1]["score"] for turns in rollouts.values()])
            assert {len(turns) for turns in replies} == {2}
            assert own == pytest.approx([score.value for score in group.scores], abs=1e-5)
        means.append(mean(values))
    assert means[0] < -8 and means[-1] > -6.5


def test_a_dead_grader_ends_the_run(tiny_model):
    done = main_ppo(tiny_model, "--reward", "capitals.py:dies", steps=5)
    assert done.returncode and "the judge is down" in done.stderr and not Path("dumps/2.jsonl").exists()
