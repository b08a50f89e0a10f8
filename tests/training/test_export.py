"""What `rlhub export verl` writes and refuses. It needs no verl."""

from pathlib import Path

import duckdb
import pytest
import yaml

import rlhub
from helpers import sums, write
from rlhub_trainers import export_verl

OWN = """
import rlhub

class Twice(rlhub.Environment):
    def load(self):
        return [self.task(f"Say {n}.") for n in range(30)]

    def step(self, episode):
        return "Again." if len(episode.turns) == 1 else None

    def score(self, reply):
        return len(reply)

def credited(reply):
    return rlhub.Score(1, credit=[1.0])
"""


def settings(out, **keys):
    export_verl("dataset", data=sums(), out=out, gpus=8, **keys)
    return yaml.safe_load(Path(out, "settings.yaml").read_text())["actor_rollout_ref"]


def test_the_tables_hold_each_split_and_a_folder_is_never_overwritten():
    settings("out")
    for split in ("train", "test"):
        ids = duckdb.sql(f"select reward_model.ground_truth from 'out/{split}.parquet'").fetchall()
        assert ids == [(task.id,) for task in rlhub.tasks("dataset", split, data="sums.csv")]
    with pytest.raises(rlhub.UsageError, match="is not empty"):
        settings("out")


def test_lora_saves_no_whole_model_and_vllm_gets_the_longest_row():
    whole, adapted = settings("a"), settings("b", lora=True, sampling={"max_prompt_tokens": 100, "max_tokens": 20})
    assert ["hf_model" in own["actor"]["checkpoint"]["save_contents"] for own in (whole, adapted)] == [True, False]
    assert adapted["rollout"]["max_model_len"] == 120


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.reward": "own.py:credited"}, "credit by turn or span"),
        ({"methods": ["vam"]}, "the method vam"),
        ({"warm_start.steps": 1}, "a warm start"),
        ({"reserve_gpus": 1}, "a reserved GPU"),
        ({"loss_average": "episode"}, "an average over episodes"),
        ({"methods.grpo.ratio": "sequence"}, "a ratio over several turns"),
        ({"verl.actor.ulysses_sequence_parallel_size": 2}, "needs flash-attn"),
    ],
)
def test_what_verls_trainer_would_get_wrong_is_refused(overrides, message):
    write("own.py", OWN)
    with pytest.raises(rlhub.UsageError, match=message):
        export_verl("own.py:Twice", out="out", overrides=overrides)
    assert not Path("out").exists()
