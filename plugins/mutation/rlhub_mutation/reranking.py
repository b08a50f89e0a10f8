"""Chooses among candidate solutions by the generated tests that they pass."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import click

import rlhub
from rlhub import Group, Invalid, RunError, Score, Task, UsageError
from rlhub.cli import display
from rlhub.cli.options import environment_options, json_option
from rlhub.files import open_text, read_json_lines
from rlhub.recipes import build_environments, load_recipe
from rlhub.tally import mean, rate_interval
from rlhub_envs.sandbox import Sandbox

from .matrix import MAX_TESTS
from .solving import judge

Replies = str | Path | Iterable[Mapping[str, Any]]


def rerank(solutions: Replies, suites: Replies, **keys: Any) -> dict[str, Any]:
    """Each is in the form that `rlhub.score` takes, or the folder of an evaluation. Keys are as for the `code` env."""
    groups: dict[str, list[Score]] = defaultdict(list)
    for group in _scored(solutions, keys):
        groups[group.task.id] += group.scores
    code = {task: [score.parsed for score in scores] for task, scores in groups.items() if scores}
    if not code:
        raise UsageError("there are no solutions to choose among; give some")
    [(env, _)] = build_environments(load_recipe("code", **keys))
    votes = {task: [0] * len(own) for task, own in code.items()}
    tested = set()
    for group in _scored(suites, keys | {"reward": partial(_passes, env.sandbox, code)}):  # type: ignore[attr-defined]
        tested.add(group.task.id)
        for score in group.scores:
            for place, passed in score.parts.items():
                votes[group.task.id][int(place)] += int(passed)
    if missing := code.keys() - tested:
        raise UsageError(f"task {min(missing)} has solutions but no suite; give both for the same tasks")
    tasks: list[dict[str, Any]] = []
    for task, own in votes.items():
        correct = [bool(score.success) for score in groups[task]]
        chosen = [place for place, count in enumerate(own) if count == max(own)]
        tasks.append({"task": task, "tests_passed": own, "correct": correct, "chosen": chosen})
    rates = {
        "reranked": [mean([task["correct"][place] for place in task["chosen"]]) for task in tasks],
        "random choice": [mean(task["correct"]) for task in tasks],
        "best choice": [float(any(task["correct"])) for task in tasks],
    }
    summary = {name: {"mean": mean(own), "interval": rate_interval(own, len(own))} for name, own in rates.items()}
    return {"pass_at_1": summary, "tasks": tasks}


def _passes(sandbox: Sandbox, code: dict[str, list[str | None]], parsed: str, task: Task) -> Score:
    passed = {}
    for solution in filter(None, set(code.get(task.id, ()))):
        with suppress(Invalid):
            passed[solution] = judge(sandbox, task, solution, tests=parsed, max_tests=MAX_TESTS)["passed"]
    return Score(0, parts={str(place): passed.get(own or "", 0) for place, own in enumerate(code.get(task.id, ()))})


def _scored(replies: Replies, keys: dict[str, Any]) -> list[Group]:
    if isinstance(replies, str | Path) and Path(replies).expanduser().is_dir():
        with open_text(log := Path(replies, "episodes.jsonl")) as file:
            episodes = [episode for _, episode in read_json_lines(file, log)]
        if any(episode["phase"] != "eval" or episode["step"] for episode in episodes):
            raise UsageError(f"{replies} is a training run; pass the folder of an `rlhub eval`")
        replies = [{"task": own["task"], "replies": [turn["reply"] for turn in own["turns"]]} for own in episodes]
    groups = rlhub.score("code", replies, **keys)
    for group in groups:
        for score in group.scores:
            if score.status == "failed":
                raise RunError(f"task {group.task.id} could not be judged: {score.feedback}")
    return groups


@click.command()
@click.argument("solutions")
@click.argument("suites")
@json_option
@environment_options
def command(results: TextIO, solutions: str, suites: str, as_json: bool, **keys: Any) -> None:
    """Choose among solutions with generated tests, and report pass@1 of the choice.

    SOLUTIONS and SUITES are files of replies, as for `score`, or the folders of evaluations on `code` and `mutation`.
    """
    found = rerank(solutions, suites, **keys)
    rows = [
        (name, f"{own['mean']:.1%} [{own['interval'][0]:.1%}, {own['interval'][1]:.1%}]")
        for name, own in found["pass_at_1"].items()
    ]
    text = f"pass@1 on {len(found['tasks'])} tasks, 95% intervals in brackets\n{display.table(rows)}"
    print(json.dumps(found, indent=2) if as_json else text, file=results)
