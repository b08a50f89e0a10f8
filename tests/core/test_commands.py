import json
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import RLHUB, ROOT, cli, sums, tagged, write, write_lines
from rlhub import UsageError
from rlhub.catalogue import catalogue
from rlhub.installer import requirement

PLUGIN = '''
import click, rlhub

class Doubles(rlhub.Environment):
    """Double a number."""

    def load(self):
        return [self.task(f"Double {n}.", id=n, answer=2 * n) for n in range(20)]

    def score(self, parsed: int, answer: int) -> bool:
        return parsed == answer

@rlhub.hookimpl
def rlhub_environments():
    return {"doubles": Doubles}

@rlhub.hookimpl
def rlhub_commands():
    return {"greet": click.Command("greet", callback=lambda: print("hello"), help="Say hello.")}
'''


def third_party(name, source):
    """Lays a package out as an installer does."""
    write(f"site/{name}.py", source)
    write(f"site/{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    write(f"site/{name}-1.0.dist-info/entry_points.txt", f"[rlhub]\n{name} = {name}\n")
    return {"PYTHONPATH": str(Path("site").resolve())}


def test_a_third_party_plugin_is_listed_and_works():
    env = third_party("doubler", PLUGIN)
    listed = json.loads(cli("list", "--json", env=env).stdout)
    assert {"name": "doubles", "plugin": "doubler", "summary": "Double a number."} in listed["environments"]
    replies = write_lines("replies.jsonl", [{"task": "3", "replies": tagged(6, 7)}])
    scored = json.loads(cli("score", "doubles", replies, env=env).stdout)
    assert [score["success"] for score in scored["scores"]] == [True, False]
    assert cli("greet", env=env).stdout == "hello\n"
    assert "Say hello." in cli("--help", env=env).stdout


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed", "not_installed"),
        ("raise SystemExit(3)", "SystemExit"),
        (PLUGIN.replace("rlhub_commands", "rlhub_comands"), "did you mean 'rlhub_commands'"),
        (PLUGIN.replace('{"doubles": Doubles}', "[Doubles]"), "must return a dict"),
    ],
    ids=["import", "exit", "misspelt hook", "wrong result"],
)
def test_a_broken_plugin_is_named_and_harms_nothing(source, cause):
    env = third_party("faulty", source)
    done = cli("list", "--json", env=env)
    names = [item["name"] for item in json.loads(done.stdout)["environments"]]
    assert "dataset" in names and "doubles" not in names
    assert "faulty" in done.stderr and cause in done.stderr
    assert cli("tasks", "dataset", "--data", sums(3), env=env).stdout.count("\n") == 3


def test_two_claims_on_one_name_are_an_error_that_names_both():
    third_party("first", PLUGIN)
    assert "both first and second" in cli("tasks", "doubles", status=2, env=third_party("second", PLUGIN)).stderr


@pytest.mark.parametrize("command", ["list", "--help"])
def test_listing_imports_nothing_heavy(command):
    lines = cli(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported and not imported & {"torch", "chess", "pydantic", "duckdb", "aiohttp", "asyncio"}


def test_tasks_and_score_keep_their_shapes_and_standard_output_clean():
    write("my.py", "print('loading')\ndef length(reply):\n    print('scoring')\n    return len(reply)")
    task = json.loads(cli("tasks", "dataset", "--data", sums(), "--limit", 1).stdout)
    assert list(task) == ["id", "messages", "data"] and task["data"]["answer"] == "0"
    replies = write_lines("replies.jsonl", [{"task": f"t{n}", "replies": tagged(2)} for n in (1, 0)])
    done = cli("score", "dataset", replies, "--data", "sums.csv", "--reward", "exact", "--reward", "my.py:length")
    first, second = map(json.loads, done.stdout.splitlines())
    assert (first["task"], second["task"]) == ("t1", "t0")
    assert first["scores"] == [
        {"status": "ok", "value": 19, "success": None, "parts": {"exact": 1, "length": 18}, "parsed": "2"}
        | {"credit": None, "feedback": None}
    ]


def test_too_many_failed_scores_exit_with_1_after_all_results():
    write("my.py", "def score(reply): return 1 / int(reply)")
    replies = write_lines("replies.jsonl", [{"task": "t0", "replies": ["0", "1"]}, {"task": "t1", "replies": ["2"]}])
    done = cli("score", "dataset", replies, "--data", sums(), "--reward", "my.py:score", status=1)
    assert done.stdout.count("\n") == 2 and "1 of 3 scores failed" in done.stderr


def test_show_gives_options_columns_and_a_sample():
    shown = cli("show", "dataset", "--data", sums()).stdout
    assert all(text in shown for text in ("prompt_column", "Columns: prompt, answer", "What is 0+0?"))
    assert "pass --data" in cli("show", "dataset").stdout
    assert "tolerance" in cli("show", "numeric").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("taks dataset", "did you mean 'tasks'"),
        ("tasks datset", "did you mean 'dataset'"),
        ("tasks dataset", "pass --data"),
        ("tasks dataset --data data/missing.csv", "no file or folder"),
        ("tasks dataset --data sums.csv --limit x", "--limit"),
        ("tasks dataset --data sums.csv --set env.sytem=x", "did you mean 'system'"),
        ("tasks dataset --data sums.csv --set lr=1", "optimizer.lr"),
        ("tasks dataset --data sums.csv --set system=x", "env.system"),
        ("tasks dataset --data sums.csv --timeout 0", "greater than 0"),
        ("score dataset unknown.jsonl --data sums.csv", "no task 'nobody'"),
        ("score dataset sums.csv --data sums.csv", "line 1 is not JSON"),
        ("eval dataset --data sums.csv", "pass --model"),
        ("train dataset --data sums.csv --method gpro", "did you mean 'grpo'"),
        ("train dataset --data sums.csv --set methods.grpo.klx=1", "did you mean 'kl'"),
        ("train dataset --data sums.csv --backend other", "no backend 'other'"),
        ("eval dataset --data sums.csv --split all --model m --base-url http://[::1/v1", "is no URL"),
        ("tasks dataset --data ~nobody-at-all/x.csv", "no file or folder"),
        ("install chss", "did you mean 'chess'"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, message):
    sums()
    write_lines("unknown.jsonl", [{"task": "nobody", "replies": ["x"]}])
    done = cli(*command.split(), status=2)
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert not done.stdout and not Path("runs").exists()


def test_registry_json_matches_the_plugins():
    assert subprocess.run([sys.executable, ROOT / "scripts/write_registry.py", "--check"]).returncode == 0


def test_a_plugin_comes_from_rlhubs_own_source_and_never_by_name(tmp_path):
    [chess] = [plugin for plugin in catalogue() if plugin["name"] == "chess"]
    commit = {"url": "https://example.org/rlhub", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert requirement(chess, commit) == ["git+https://example.org/rlhub@abc#subdirectory=plugins/chess"]
    checkout = {"url": ROOT.as_uri(), "dir_info": {"editable": True}}
    assert requirement(chess, checkout) == ["--editable", str(ROOT / "plugins/chess")]
    wheel = {"url": (tmp_path / "rlhub-0.1.0-py3-none-any.whl").as_uri(), "archive_info": {}}
    for origin in ({}, wheel):
        with pytest.raises(UsageError, match="--from"):
            requirement(chess, origin)
    beside = write(tmp_path / "rlhub_chess-0.1.0-py3-none-any.whl", "")
    assert requirement(chess, wheel) == [str(beside)]


def test_replies_may_come_through_a_pipe():
    line = json.dumps({"task": "t1", "replies": tagged(2)})
    output = subprocess.check_output(
        [*RLHUB, "score", "dataset", "/dev/stdin", "--data", sums()], input=line, text=True
    )
    assert json.loads(output)["scores"][0]["value"] == 1


def test_ids_are_the_same_in_every_process():
    env = third_party("doubler", PLUGIN.replace("id=n,", "tags=set('abcdef'), check=lambda: 1, thing=object(),"))
    firsts = [cli("tasks", "doubles", "--limit", 1, env=env | {"PYTHONHASHSEED": seed}).stdout for seed in "12"]
    assert json.loads(firsts[0])["id"] == json.loads(firsts[1])["id"]
