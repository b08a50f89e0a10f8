import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pytest

import rlhub
from helpers import read_lines
from rlhub import UsageError
from rlhub.arena import Arena
from rlhub_chess.method import Vam
from rlhub_trainers import train
from rlhub_trainers.grpo import Grpo


class Letters(rlhub.Environment):
    """Not chess: any environment that lists its actions will do."""

    def load(self):
        return [self.restrict(rlhub.Task(goal, [], {"goal": goal}), list("abcdefgh")) for goal in "abcdefgh"]

    def actions(self, task):
        return task.data["allowed"]

    def restrict(self, task, actions):
        messages = [{"role": "user", "content": f"{task.id}: " + "".join(actions)}]
        return replace(task, messages=messages, data={**task.data, "allowed": actions})

    def parse(self, turn, task):
        if turn.reply[:1] not in task.data["allowed"]:
            raise rlhub.Invalid
        return turn.reply[0]

    async def score(self, parsed, goal):
        return None if parsed == "g" and goal == "g" else parsed == goal


def rollout(goals, **options):
    """VAM over a policy that tries the first two listed actions, and one that is not listed."""
    env = Letters()
    run = SimpleNamespace(environments={"letters": env}, step=1, recipe=SimpleNamespace(steps=1), metrics={})

    async def proceed(tasks):
        return [await arena.replay(task, [*task.data["allowed"][:2], "z"]) for task in tasks]

    with Arena([env]) as arena:
        return asyncio.run(Vam(**options).rollout(run, [task for task in env.tasks() if task.id in goals], proceed))


def lists(groups):
    return ["".join(group.task.data["allowed"]) for group in groups]


def test_pruning_keeps_the_order_and_stops_at_success():
    groups = rollout("ae")
    assert lists(groups) == ["abcdefgh", "abcdefgh", "cdefgh", "efgh"]
    assert [group.weight for group in groups] == [1, 1 / 3, 1 / 3, 1 / 3]
    assert [group.aided for group in groups] == [False, False, True, True]


def test_rounds_are_limited_and_can_be_annealed():
    assert lists(rollout("h", rounds=2)) == ["abcdefgh", "cdefgh"]
    assert [Vam(rounds=4, final_rounds=1).rounds_at(step, 4) for step in (1, 2, 3, 4)] == [4, 3, 2, 1]


def test_a_failed_score_removes_nothing():
    assert lists(rollout("g", rounds=5))[-2:] == ["gh", "g"]


@pytest.mark.parametrize(("pool", "first"), [(False, [1 / 3, 1 / 3, -2 / 3]), (True, [1 / 6, 1 / 6, -5 / 6])])
def test_each_round_has_its_own_baseline_unless_pooled(pool, first):
    groups = rollout("c", pool=pool)
    rewards = [[score.value for score in group.scores] for group in groups]
    assert Grpo(advantage="mean").advantages(groups, rewards)[0] == pytest.approx(first)


def test_training_counts_only_first_rounds_in_the_headline(tiny_model):
    keys = {"steps": 2, "group_size": 16, "sampling": {"max_tokens": 1}, "max_failure_share": 1}
    summary = train(Letters, model=tiny_model, methods=[Vam], out="run", **keys)
    episodes = [line for line in read_lines("run/episodes.jsonl") if line["phase"] == "train"]
    assert summary["samples"] == len(episodes) > 2 * 8 * 16
    groups = {}
    for line in episodes:
        if line["step"] == 1 and not line["aided"] and line["score"]["value"] is not None:
            groups.setdefault(line["group"], []).append(line["score"]["value"])
    [metrics, _] = [line for line in read_lines("run/metrics.jsonl") if line["phase"] == "train"]
    assert metrics["reward"] == pytest.approx(sum(sum(own) / len(own) for own in groups.values()) / 8)
    assert metrics["vam/rounds"] > 1


def test_an_environment_without_a_list_is_refused():
    with pytest.raises(UsageError, match="lists its actions"):
        train("dataset", data="none.csv", methods=["vam"])
