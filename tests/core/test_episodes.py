import asyncio
import time

import pytest

import rlhub
from helpers import read_lines, statuses, values


class Guess(rlhub.Environment):
    answer = rlhub.FreeText()
    forgetful: bool = False

    def load(self):
        return [self.task(f"Guess my number, game {n}.", id=n, secret=3) for n in range(2)]

    def step(self, episode):
        if episode.reply == "hang":
            time.sleep(3600)
        if episode.reply == "rude":
            raise rlhub.Invalid("no number")
        episode.state["tries"] = episode.state.get("tries", 0) + 1
        if int(episode.reply) == episode.task.data["secret"]:
            return None
        return [{"role": "user", "content": f"Not {episode.reply}."}] if self.forgetful else "No."

    def score(self, episode, secret: int):
        return (int(episode.reply) == secret) / episode.state["tries"]


class AsyncGuess(Guess):
    async def step(self, episode):
        await asyncio.sleep(3600 if episode.reply == "hang" else 0)
        return super().step(episode)


@pytest.mark.parametrize("env", [Guess, AsyncGuess])
def test_steps_have_deadlines_and_each_fault_has_its_owner(env):
    replies = [["1", "3"], ["3"], ["1", "hang"], ["1", "rude"], ["1", "oops"], ["1"]]
    [group] = rlhub.score(env, [{"task": "0", "replies": replies}], timeout=1.5)
    assert statuses(group.scores) == ["ok", "ok", "failed", "invalid", "failed", "ok"]
    assert values(group.scores) == [0.5, 1, None, -1, None, 0]


@pytest.mark.parametrize(("forgetful", "seen"), [(False, ["Guess my number, game 0.", "1", "No."]), (True, ["Not 1."])])
def test_each_turn_keeps_the_context_that_it_saw(forgetful, seen):
    [group] = rlhub.score(Guess(forgetful=forgetful), [{"task": "0", "replies": [["1", "3"]]}])
    assert [message["content"] for message in group.episodes[0].turns[1].context] == seen


def test_an_endless_episode_ends_at_max_turns(server):
    server.answer = lambda request: "1"
    rlhub.evaluate(Guess(max_turns=4), model="m", base_url=server.url, split="all", out="run")
    assert [len(episode["turns"]) for episode in read_lines("run/episodes.jsonl")] == [4, 4]
