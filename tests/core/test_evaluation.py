import itertools
import json
import random
import re
import subprocess
import threading
from pathlib import Path

import pytest
import stamina
from hypothesis import given, strategies as st

import rlhub
from helpers import RLHUB, cli, read_lines, sums, wait_for, write, write_lines
from rlhub import RunError, UsageError
from rlhub.tally import mean_interval, pass_at_k, rate_interval


def number(request):
    return int(re.search(r"\d+", request["messages"][0]["content"])[0])


def right(request):
    return f"<answer>{2 * number(request)}</answer>"


def evaluate(server, **keys):
    defaults = {"data": "sums.csv", "model": "m", "base_url": server.url, "split": "all", "out": "run"}
    return rlhub.evaluate("dataset", **defaults | keys)


def model(summary):
    return summary["results"]["dataset"]["model"]


@pytest.fixture(autouse=True)
def table(in_own_folder):
    sums(10)


def test_the_report_has_mean_pass_at_k_and_intervals(server):
    turns = {n: itertools.count() for n in range(10)}
    server.answer = lambda r: right(r) if number(r) < 5 and next(turns[number(r)]) == 0 else "<answer>-1</answer>"
    figures = model(evaluate(server, samples=4))
    assert (figures["tasks"], figures["episodes"], figures["mean"], figures["success"]) == (10, 40, 0.125, 0.125)
    assert figures["pass_at_k"] == {"1": 0.125, "2": 0.25, "4": 0.5}
    assert figures["mean_interval"] == pytest.approx([0.0307, 0.2193], abs=1e-3)


def test_a_constant_answer_is_shown_to_be_no_skill(server):
    answers = enumerate(["no", "yes", "yes", "yes", "yes"] * 10)
    rows = [{"prompt": f"q{n}", "answer": a, "reference": f"By {n}: <answer>{a}</answer>"} for n, a in answers]
    write_lines("skewed.jsonl", rows)
    server.answer = lambda request: "<answer>yes</answer>"
    done = cli("eval", "dataset", "--data", "skewed.jsonl", "--model", "m", "--base-url", server.url, "--split", "all")
    assert "baseline: constant" in done.stdout
    assert re.search(r"success \(pass@1\) +80.0% \[.*\] +80.0% ", done.stdout)


def test_giving_no_answer_never_beats_a_negative_baseline(server):
    server.answer = lambda request: "no tag"
    result = evaluate(server, reward=lambda parsed: -50)["results"]["dataset"]
    assert (result["model"]["mean"], result["baselines"]["constant"]["mean"]) == (-51, -50)


def test_a_killed_evaluation_resumes_with_nothing_lost_or_doubled(server):
    gate = threading.Event()
    server.answer = lambda request: right(request) if number(request) < 4 or gate.wait() else ""
    command = ["eval", "dataset", "--data", "sums.csv", "--model", "m", "--base-url", server.url]
    command += ["--split", "all", "--samples", "2", "--out", "run", "--json"]
    process = subprocess.Popen([*RLHUB, *command])
    log = Path("run/episodes.jsonl")
    wait_for(lambda: len(server.requests) == 20 and log.read_text().count("\n") == 8)
    assert "another process is using" in cli(*command, status=2).stderr
    process.kill()
    process.wait()
    log.write_bytes(log.read_bytes()[:-20])  # as if killed in mid-line
    gate.set()
    assert model(json.loads(cli(*command).stdout))["success"] == 1
    assert len(server.requests) == 20 + 14
    assert sorted(episode["task"] for episode in read_lines(log)) == sorted([f"t{n}" for n in range(10)] * 2)


def test_a_failed_score_is_never_cached_and_its_reply_is_kept(server):
    server.answer = right
    write("my.py", "import os\ndef score(parsed: int): return None if parsed > 9 and os.path.exists('down') else 1")
    Path("down").touch()
    with pytest.raises(RunError, match="5 of 10 scores failed"):
        evaluate(server, reward="my.py:score")
    assert model(json.loads(Path("run/summary.json").read_text()))["mean"] == 1
    Path("down").unlink()
    assert model(evaluate(server, reward="my.py:score"))["failed"] == 0
    assert len(server.requests) == len(read_lines("run/episodes.jsonl")) == 10


def test_a_finished_run_is_never_overwritten_and_a_changed_lock_is_refused(server):
    reward = write("my.py", "def score(reply): return 1") + ":score"
    first = evaluate(server, reward=reward)
    files = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert evaluate(server, reward=reward, workers=1, timeout=9) == first
    with pytest.raises(UsageError, match=r"eval.samples \(was 1, now 2\)"):
        evaluate(server, reward=reward, samples=2)
    sums(11)
    with pytest.raises(UsageError, match="another data.dataset"):
        evaluate(server, reward=reward)
    sums(10)
    write("my.py", "def score(reply): return 2")
    with pytest.raises(UsageError, match="another reward.dataset"):
        evaluate(server, reward=reward)
    assert files == {path: path.read_bytes() for path in Path("run").iterdir()} and len(server.requests) == 10


def test_the_lock_sees_a_rewards_defaults_and_attributes(server):
    class Near:
        def __init__(self, tolerance):
            self.tolerance = tolerance

        def __call__(self, reply):
            return self.tolerance

    for out, make in {"defaults": lambda tolerance: lambda reply, t=tolerance: t, "attributes": Near}.items():
        assert evaluate(server, reward=make(1), out=out) == evaluate(server, reward=make(1), out=out, steps=7)
        with pytest.raises(UsageError, match="another reward"):
            evaluate(server, reward=make(5), out=out)


def test_a_dead_grader_stops_an_evaluation_early(server):
    with pytest.raises(RunError, match="scores failed"):
        evaluate(server, data=sums(1000), reward=lambda reply: None)
    assert len(server.requests) < 300


def test_a_folder_of_other_files_is_left_alone(server):
    write("run/notes.txt", "mine")
    with pytest.raises(UsageError, match="holds other files"):
        evaluate(server)


def test_retries_honour_retry_after(server):
    aborted = {"message": {"content": None}, "finish_reason": "abort"}
    answers = iter([(429, {"Retry-After": "1"}, "slow down"), (503, {}, "busy"), (200, {}, "<html>"), aborted])
    server.answer = lambda request: next(answers, right(request))
    assert model(evaluate(server, limit=1))["success"] == 1
    assert len(server.requests) == 5 and server.requests[1]["at"] - server.requests[0]["at"] >= 1


def test_a_dead_server_stops_the_run_and_is_never_a_score(server):
    server.answer = lambda request: (503, {}, "down")
    with stamina.set_testing(True, attempts=2), pytest.raises(RunError, match="HTTP 503"):
        evaluate(server)
    assert read_lines("run/episodes.jsonl") == []


def test_a_judge_that_stays_down_is_retried_and_then_fails(server):
    from rlhub.server_policy import ServerPolicy

    async def judged(reply):
        async with ServerPolicy("judge", server.url) as judge:
            return await judge.ask([{"role": "user", "content": reply}], float)

    verdicts = {"late": iter([(429, {}, ""), "I cannot say", "0.5"]), "never": itertools.repeat("I cannot say")}
    server.answer = lambda request: next(verdicts.get(request["messages"][0]["content"], iter([(503, {}, "")])))
    with stamina.set_testing(True, attempts=3):
        replies = [{"task": "t0", "replies": ["late", "never", "down"]}]
        [group] = rlhub.score("dataset", replies, data="sums.csv", reward=judged)
    assert [(score.status, score.value) for score in group.scores] == [("ok", 0.5), ("failed", None), ("failed", None)]


def test_long_prompts_are_counted_and_cut_replies_are_marked(server):
    thought = {"message": {"content": None, "reasoning_content": "<answer>2</answer>"}, "finish_reason": "length"}
    odd = {0: (400, {}, "This model's maximum context length is 5 tokens"), 1: thought, 2: (400, {}, "content_filter")}
    server.answer = lambda request: odd.get(number(request)) or right(request)
    summary = evaluate(server, max_failure_share=0.2)
    assert [model(summary)[key] for key in ("tasks", "too_long", "cut", "invalid", "failed")] == [8, 1, 1, 1, 1]
    assert summary["results"]["dataset"]["baselines"]["constant"]["tasks"] == 9


def test_no_key_reaches_the_run_folder_and_no_hidden_data_the_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary-123")

    class Keyed(rlhub.Reward):
        api_key: str
        headers: dict

        def __call__(self, reply):
            return rlhub.Score(1, feedback=f"the judge refused sk-canary-123 and {self.headers}")

    reward = {"name": Keyed, "api_key": "canary", "headers": {"x-api-key": "canary-456", "judgeKey": "canary-789"}}
    evaluate(server, reward=reward, base_url=server.url + "?api_key=canary")
    assert server.requests[0]["headers"]["Authorization"] == "Bearer sk-canary-123"
    assert not [path for path in Path("run").iterdir() if "canary" in path.read_text()]
    assert {message["content"] for request in server.requests for message in request["messages"]} == {
        f"What is {n}+{n}?" for n in range(10)
    }


def test_a_redirect_is_not_followed(server):
    server.answer = lambda request: (307, {"Location": server.url + "/elsewhere"}, "")
    with pytest.raises(UsageError, match="HTTP 307"):
        evaluate(server, limit=1)
    assert len(server.requests) == 1


@given(st.lists(st.booleans(), min_size=1, max_size=7), st.integers(1, 7))
def test_pass_at_k_is_the_share_of_subsets_with_a_success(outcomes, k):
    k = min(k, len(outcomes))
    subsets = [any(subset) for subset in itertools.combinations(outcomes, k)]
    assert pass_at_k(len(outcomes), sum(outcomes), k) == pytest.approx(sum(subsets) / len(subsets))


def test_intervals_match_known_values():
    assert rate_interval([0.0] * 10, 10) == pytest.approx([0, 0.2775], abs=1e-4)
    assert mean_interval([1, 2, 3, 4, 5, 6]) == pytest.approx([1.5367, 5.4633], abs=3e-3)


def test_the_interval_covers_the_truth_when_replies_to_a_task_agree():
    rng = random.Random(0)
    covered = 0
    for _ in range(400):
        rates = [sum(rng.random() < skill for _ in range(8)) / 8 for skill in rng.choices([0.05, 0.95], k=40)]
        low, high = rate_interval(rates, 320)
        covered += low <= 0.5 <= high
    assert 0.92 < covered / 400 < 0.99
