import csv
import gzip
import json
import tempfile
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, strategies as st
from xopen import xopen

import rlhub
from helpers import cli, write, write_lines
from rlhub import UsageError, read_table

CLEAN = 'prompt,answer\n"Café, or tea?",007\nWho?,NA\n'
ROWS = [{"prompt": "Café, or tea?", "answer": "007"}, {"prompt": "Who?", "answer": "NA"}]


def rows(path):
    return list(read_table(path, ["prompt"], ["answer"]))


def tasks(path, split="all", **keys):
    return list(rlhub.tasks("dataset", split, data=path, **keys))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("prompt,answer", " PROMPT ,Answer").encode(),
        CLEAN.replace("\n", ",,\n").encode(),
        ("My questions, 2026\n\n" + CLEAN.replace("Who", "\n,\nWho") + ",\n\n").encode(),
        "sep=;\nprompt;answer\nCafé, or tea?;007\nWho?;NA".encode(),
        "prompt\tanswer\nCafé, or tea?\t007\nWho?\tNA\n".encode(),
        'prompt, answer\n"Café, or tea?", "007"\nWho?, NA\n'.encode(),
    ],
)
def test_a_csv_as_people_save_it(content):
    Path("my.csv").write_bytes(content)
    assert rows("my.csv") == ROWS


def test_every_format_gives_the_same_tasks():
    Path("my.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    write_lines("my.jsonl", ROWS)
    write("my.json", json.dumps(ROWS, indent=2))
    duckdb.sql("copy (from 'my.jsonl') to 'my[1].parquet'")
    expected = tasks(write("my.csv", CLEAN))
    assert [task.data["answer"] for task in expected] == ["007", "NA"]
    for path in ("my.csv.gz", "my.jsonl", "my.json", "my[1].parquet"):
        assert tasks(path) == expected


def test_in_a_table_of_one_column_a_comma_is_text():
    assert rows(write("my.csv", "prompt\nHi, you; and you\n")) == [{"prompt": "Hi, you; and you"}]


def test_unicode_past_the_sampled_start_is_read():
    write("my.csv", "prompt\n" + "plain text\n" * 100_000 + "请关灯 é\n")
    assert rows("my.csv")[-1] == {"prompt": "请关灯 é"}


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), max_size=20)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_any_text_survives_a_csv(table, separator):
    table = [(f"q{prompt}", answer) for prompt, answer in table]
    with tempfile.NamedTemporaryFile("w", suffix=".csv", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("prompt", "answer"), *table])
        file.flush()
        assert [(row["prompt"], row["answer"]) for row in rows(file.name)] == table


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("my.csv", "question,answer\na,b\n", "no header with the column 'prompt'.*question"),
        ("my.csv", "prompt,answer\na,b\nc, or d,e\n", "line 3: 3 cells"),
        ("my.csv", 'prompt,answer\n"a,b\nc,d\n', "unexpected end of data"),
        ("my.csv", "prompt,Prompt\na,b\n", "2 columns called 'prompt'"),
        ("my.csv", "prompt,answer\n", "no rows"),
        ("my.csv", "prompt,answer\n,4\n", "row 1: the prompt is ''"),
        ("my.csv", "id,prompt\n1,a\n1,b\n", "two different tasks have the id '1'"),
        ("my.jsonl", '{"prompt": "a"}\n{"prompt": \n', "line 2 is not JSON"),
        ("my.jsonl", '{"prompt": "a"}\n{"promt": "b"}\n', "row 2 has no column 'prompt'"),
        ("my.jsonl", '{"prompt": ' + "[" * 100_000, "line 1 is not JSON"),
        ("my.parquet", "prompt\na\n", "as Parquet"),
        ("my.csv.gz", "prompt\na\n", "cannot read"),
        ("my.xlsx", "", "save the table as CSV"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_table_names_the_cause(name, content, message):
    with pytest.raises(UsageError, match=message):
        tasks(write(name, content))


@pytest.mark.parametrize(("separator", "mark", "value"), [(",", None, 0), (";", None, None), (";", ",", 1)])
def test_a_point_may_group_thousands_only_in_a_file_with_semicolons(separator, mark, value):
    write("my.csv", "id,prompt,answer\nt,?,1.234\n".replace(",", separator))
    replies = [{"task": "t", "replies": ["<answer>1234</answer>"]}]
    [group] = rlhub.score("dataset", replies, data="my.csv", reward={"name": "numeric", "decimal_mark": mark})
    assert group.scores[0].value == value


def test_chat_prompts_and_other_column_names():
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    write_lines("my.jsonl", [{"q": chat, "gold": 4}])
    [task] = tasks("my.jsonl", overrides={"env.prompt_column": "q", "env.answer_column": "gold"})
    assert task.messages == [chat[0], {"role": "user", "content": f"Hi\n\n{rlhub.Tagged().instruction}"}]
    assert task.data["answer"] == 4


def test_a_reward_that_takes_only_the_reply_needs_no_tag():
    assert tasks(write("my.csv", CLEAN), reward=lambda reply: 1)[1].messages[0]["content"] == "Who?"


@pytest.mark.parametrize("count", [2, 3, 10, 1000])
def test_splits_cover_the_table_and_share_no_prompt(count):
    write_lines("my.jsonl", [{"id": f"{n}-{copy}", "prompt": f"q{n}"} for n in range(count) for copy in "ab"])
    train, test = ([task.data["prompt"] for task in tasks("my.jsonl", split)] for split in ("train", "test"))
    assert train and test and not set(train) & set(test) and len(train) + len(test) == 2 * count
    assert count < 1000 or 150 < len(test) < 250


def test_a_split_column_or_file_name_decides():
    write("my.csv", "prompt,Split\na,Test\nb,train\nc,validation\n")
    assert [task.data["prompt"] for task in tasks("my.csv", "test")] == ["a", "c"]
    write("set/train.csv", "prompt\na\nb\n")
    write_lines("set/test-0001.jsonl", [{"prompt": "c"}])
    assert [task.data["prompt"] for task in tasks("set", "train")] == ["a", "b"]


def test_short_utf8_is_not_taken_for_another_encoding_and_an_unknown_one_is_refused():
    assert rows(write("my.csv", "prompt,answer\n€5 or €6?,€5\n")) == [{"prompt": "€5 or €6?", "answer": "€5"}]
    Path("my.csv").write_bytes("prompt\nСколько будет два плюс два?\n".encode("cp1251"))
    with pytest.raises(UsageError, match="save it as UTF-8"):
        rows("my.csv")


def test_each_splits_file_may_number_its_rows_from_one():
    write("set/test.csv", "id,prompt\n1,a\n")
    write("set/train.csv", "id,prompt\n1,b\n")
    assert [task.id for task in tasks("set")] == ["1", "train-1"]


def test_a_hugging_face_data_set_keeps_its_splits():
    # The real library, which takes a folder of that name before it asks the Hub.
    write_lines("owner/name/train.jsonl", ROWS[:1])
    write_lines("owner/name/test.jsonl", ROWS[1:])
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path("cache").resolve())}
    done = cli("tasks", "dataset", "--data", "hf:owner/name", "--split", "test", env=offline)
    assert json.loads(done.stdout)["data"] == {"split": "test", **ROWS[1]}


def test_zstandard_as_lichess_ships_it():
    with xopen("my.csv.zst", "wb", threads=0) as file:
        file.write(CLEAN.encode())
    assert rows("my.csv.zst") == ROWS
