"""The docs' examples run, and their tables are complete."""

import re

import pytest

import rlhub
from helpers import ROOT, scores, tagged, values, write
from rlhub.options import _keys
from rlhub.settings import Recipe
from rlhub_trainers import train

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")]


@pytest.fixture(autouse=True)
def examples(in_own_folder):
    """A code block that names a file after its language is written to that file."""
    for page in PAGES:
        for name, text in re.findall(r"^```\w+ (\S+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
            write(name, text)


def first_values(env, replies):
    return values(rlhub.score(env, [{"task": next(rlhub.tasks(env)).id, "replies": replies}])[0].scores)


def test_the_reward_examples(server):
    assert values(scores("detailed.py:score", tagged("[1, 3]", "[1]"), "[1, 2]")) == [0.5, -1]
    assert first_values("composed.yaml", tagged(42, 41, -42)) == [1.2, 0, -1]
    server.answer = lambda request: "0.75"
    with open("judged.py") as file:
        write("local.py", file.read().replace("http://localhost:8000/v1", server.url))
    assert values(scores("local.py:score", ["Thank you."])) == [0.75]


def test_the_environment_examples():
    assert first_values("doubles.py:Doubles", tagged(0, 1)) == [1, 0]
    assert first_values("guess.py:Guess", [tagged(4, 0), tagged(1, 2, 3, 4, 5, 0), ["no tag"]]) == [1, 0, -1]


def test_the_recipe_and_method_examples(tiny_model):
    small = {"env.chess.size": 20, "warm_start.steps": 1, "sampling.max_tokens": 4}
    summary = train("recipe.yaml", model=tiny_model, steps=1, methods=["vam", "brevity.py:Brevity"], overrides=small)
    assert list(summary["results"]) == ["dataset", "chess"] and summary["samples"] >= 64


def test_every_recipe_key_is_documented():
    keys = list(_keys(Recipe))
    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    assert [key for key in leaves if f"`{key}`" not in (ROOT / "docs/training.md").read_text()] == []


def test_every_link_leads_to_a_file():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
