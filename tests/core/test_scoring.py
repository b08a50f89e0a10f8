import asyncio
import ctypes
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import rlhub
from helpers import RLHUB, scores, statuses, sums, tagged, values, wait_for, write, write_lines
from rlhub import Gate, Invalid, Score, Span, Sum, UsageError

FAULTS = {
    "raise": lambda: 1 / 0,
    "nan": lambda: math.nan,
    "inf": lambda: math.inf,
    "none": lambda: None,
    "text": lambda: "1",
    "nan part": lambda: Score(1.0, parts={"a": math.nan}),
    "exit": lambda: sys.exit(0),
    "hard exit": lambda: os._exit(0),
    "segfault": lambda: ctypes.string_at(0),
    "sleep": lambda: time.sleep(3600),
    "spin without the GIL free": lambda: re.match("(a+)+$", "a" * 99 + "b"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_only_its_own_score(fault):
    inject = FAULTS[fault]

    def reward(reply):
        return inject() if reply == "bad" else float(reply)

    groups = [{"task": "t0", "replies": ["1", "bad", "2"]}] + [{"task": "t1", "replies": ["3", "4"]}] * 50
    found = rlhub.score("dataset", groups[::-1] + groups[1:], data=sums(), reward=reward, timeout=1.5)
    assert statuses(found[50].scores) == ["ok", "failed", "ok"]
    assert values(found.pop(50).scores) == [1, None, 2]
    assert [values(group.scores) for group in found] == [[3, 4]] * 100


async def _ignores_cancellation():
    for _ in range(2):
        try:
            await asyncio.sleep(3600)
        except asyncio.CancelledError:
            continue


async def _blocks():
    time.sleep(3600)


async def _raises():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "fault", [lambda: asyncio.sleep(3600), _ignores_cancellation, _blocks, lambda: asyncio.gather(_blocks()), _raises]
)
def test_an_async_fault_fails_only_its_own_score(fault):
    async def reward(reply):
        if reply == "bad":
            await fault()
        for _ in range(3):
            await asyncio.sleep(0.01)
        return float(reply)

    assert values(scores(reward, ["1", "bad", "2"], timeout=1)) == [1, None, 2]


def test_waiting_in_the_queue_is_not_timed():
    def reward(reply):
        time.sleep(0.25)
        return 1

    assert values(scores(reward, ["x"] * 10, timeout=1.5, workers=1)) == [1] * 10


def test_loading_the_reward_is_not_timed():
    write("slow.py", "import time\ntime.sleep(1.5)\ndef score(reply): return 1")
    assert values(scores("slow.py:score", ["x"], timeout=1)) == [1]


def test_a_reward_may_use_alarms_and_one_left_behind_is_harmless():
    def reward(reply):
        def ring(*_):
            raise TimeoutError

        if reply == "next":
            time.sleep(0.4)
            return 3
        signal.signal(signal.SIGALRM, ring)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            time.sleep(5 if reply == "waits" else 0)
        except TimeoutError:
            return 1
        return 2

    assert values(scores(reward, ["waits", "leaves", "next"], workers=1)) == [1, 2, 3]


def test_annotations_convert_and_cells_stay_text():
    def reward(parsed: float, answer, task, prompt):
        assert (answer, task.id, prompt) == ("007", "t", "?")
        return parsed

    group = scores(reward, tagged("2.5", "two"), "007")
    assert (statuses(group), values(group), group[0].parsed) == (["ok", "invalid"], [2.5, -1], "2.5")
    assert [score.success for score in group] == [None, None]


def test_a_cell_that_does_not_convert_is_not_the_policys_fault():
    def reward(parsed: float, answer: float):
        return parsed == answer

    assert statuses(scores(reward, tagged("1", "x"), "NA")) == ["failed", "invalid"]


def test_a_bool_says_what_success_is():
    group = scores(lambda parsed: np.float32(parsed) > 1, [*tagged("2", "0"), "no tag"])
    assert [(score.value, score.success) for score in group] == [(1, True), (0, False), (-1, False)]


@pytest.mark.parametrize("lowest", [5, -0.5, -250, -1e300])
def test_invalid_is_below_every_valid_reply_without_a_declared_range(lowest):
    def reward(parsed: float):
        if parsed == 13:
            raise Invalid("unlucky")
        return parsed

    group = scores(reward, [*tagged(lowest, 9, 13), "no tag"])
    assert statuses(group) == ["ok", "ok", "invalid", "invalid"]
    assert group[2].value == group[3].value < lowest


def test_a_declared_range_places_invalid_and_catches_strays():
    reward = rlhub.bounded(-10, 10)(lambda parsed: float(parsed))
    assert values(scores(reward, [*tagged(3, 11), "no tag"])) == [3, None, -11]


def test_a_group_reward_sees_the_valid_replies_together():
    def rank(replies, parsed: list[int]):
        assert len(replies) == len(parsed)
        return [sorted(parsed).index(number) for number in parsed]

    assert values(scores(rank, [*tagged(10, "x", 9), "no tag"])) == [1, -1, 0, -1]
    assert statuses(scores(lambda replies: [1], ["a", "b"])) == ["failed", "failed"]


def test_a_weighted_sum_fails_with_any_part():
    def length(reply):
        return len(reply)

    def picky(reply):
        return Score(1 / (len(reply) - 2), parts={"detail": 7}, credit=[Span(0, 0, 1, 3.0)])

    good, bad = scores(Sum(length, picky, weights=[0.5, 2]), ["abcd", "ab"])
    assert (good.value, good.parts) == (3, {"length": 4, "picky": 0.5, "picky.detail": 7})
    assert good.credit == [Span(0, 0, 1, 6.0)]
    assert (bad.status, bad.value) == ("failed", None)


def test_failing_a_gate_never_pays():
    gated = Gate(lambda reply: reply != "rude", lambda reply: -len(reply))
    assert values(scores(gated, ["polite", "rude"])) == [-6, -7]
    write("gate.py", "def short(reply): return len(reply) < 22")
    spec = {"name": "exact", "gate": "gate.py:short", "weight": 2}
    assert values(scores(spec, ["<answer>292</answer>", "Well... <answer>292</answer>"])) == [2, -1]


def test_a_reward_that_scores_the_reference_but_fails_on_a_reply_is_reported(capfd):
    scores(lambda parsed: int(parsed) == 292, tagged("banana"))
    assert "scores the reference but fails on the reply '<answer>banana</answer>'" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda parsed, answr: 1, "did you mean 'answer'"),
        (lambda completion, answer: 1, "never sees the reply"),
        ("exakt", "did you mean 'exact'"),
        ({"name": "numeric", "tolerence": 1}, "did you mean 'tolerance'"),
        ("missing.py:f", "there is no file"),
        (lambda reply, lock=threading.Lock(): 1, "cannot be sent to a worker"),  # noqa: B008
    ],
)
def test_a_misfit_reward_is_refused(reward, message):
    with pytest.raises(UsageError, match=message):
        scores(reward, ["x"])


def test_an_edit_in_mid_run_does_not_reach_a_new_worker():
    source = "import os\ndef score(reply):\n    if reply == 'edit':\n"
    write(
        "my.py", source + "        open(__file__, 'w').write('def score(reply): return 2'); os._exit(1)\n    return 1"
    )
    assert values(scores("my.py:score", ["a", "edit", "b"], workers=1)) == [1, None, 1]


def test_a_script_needs_no_main_guard_and_may_be_inside_a_running_loop():
    script = """
import asyncio, rlhub
BONUS = 5
def reward(reply): return len(reply) + BONUS
class Own(rlhub.Environment):
    def load(self): return [self.task("?", id="t0")]
    def step(self, episode): return None
    def score(self, reply): return reward(reply)
async def cell():
    [group] = rlhub.score(Own, [{"task": "t0", "replies": ["ab"]}])
    print(group.scores[0].value)
asyncio.run(cell())
"""
    assert subprocess.check_output([sys.executable, write("script.py", script)], text=True) == "7.0\n"


def test_a_hung_worker_does_not_outlive_a_killed_command():
    write("my.py", "import os, time\ndef score(reply):\n    open('pid', 'w').write(str(os.getpid())); time.sleep(600)")
    replies = write_lines("replies.jsonl", [{"task": "t0", "replies": ["x"]}])
    command = subprocess.Popen([*RLHUB, "score", "dataset", replies, "--data", sums(), "--reward", "my.py:score"])
    wait_for(lambda: Path("pid").exists() and Path("pid").read_text())
    worker = psutil.Process(int(Path("pid").read_text()))
    command.kill()
    command.wait()
    wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, 30)


def test_hung_threads_starve_no_other_call():
    release = threading.Event()

    async def reward(reply):
        return await asyncio.to_thread(lambda: release.wait() if reply == "bad" else 1)

    assert values(scores(reward, ["bad"] * 40 + ["good"], timeout=1)) == [None] * 40 + [1]
    release.set()


def test_a_call_that_changes_its_arguments_changes_no_other():
    def reward(reply, answer):
        return answer.pop()

    async def waiting(reply, answer):
        return answer.pop()

    for function in (reward, waiting):
        assert values(scores(function, ["x"] * 50, [1, 2], workers=1)) == [2] * 50


def test_a_format_check_never_passes_for_success():
    def tidy(reply) -> bool:
        return reply != "messy"

    def graded(reply):
        return 0.3

    for reward in (Sum(graded, tidy), Gate(tidy, graded)):
        assert [score.success for score in scores(reward, ["fine", "messy"])] == [None, None]
    assert [score.success for score in scores(Sum(tidy, graded, weights=[1, 0.1]), ["fine", "messy"])] == [True, False]


def test_a_class_may_declare_its_range_on_its_call():
    class Ranged(rlhub.Reward):
        @rlhub.bounded(-10, 1)
        def __call__(self, parsed: float):
            return parsed

    assert values(scores(Ranged, tagged(5, "x"))) == [None, -11]
