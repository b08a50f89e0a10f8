import json
import threading
from collections import Counter
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

import rlhub
from helpers import read_lines, sums, write, write_lines
from rlhub import RunError, UsageError
from rlhub.settings import Recipe
from rlhub_trainers import LossTerm, Method, Row, stage, train
from rlhub_trainers.backends.local.backend import LocalBackend
from tiny import backend_of, gradient, make_tokenizer, relative_error, save_model, weights


async def letters(reply):
    return sum("a" <= character <= "h" for character in reply) / 12


@pytest.fixture
def run(tiny_model):
    sums()

    def start(env=None, **keys):
        recipe = {"env": env or {"name": "dataset", "data": "sums.csv", "reward": letters}, "model": tiny_model}
        recipe |= {"steps": 2, "tasks_per_step": 4, "group_size": 4, "optimizer": {"lr": 3e-3}, "device": "cpu"}
        return train(recipe | {"sampling": {"max_tokens": 6}}, **{"out": "run"} | keys)

    return start


def logged(name, phase="train", out="run"):
    return [line for line in read_lines(f"{out}/{name}.jsonl") if line["phase"] == phase]


def spy():
    """A method that records what the loop trains on, and its gradients."""
    seen = {"groups": [], "rows": [], "gradients": []}

    class Spy(Method):
        @stage
        def rows(self, groups, rows):
            seen["groups"] += groups
            seen["rows"] += rows

        @stage
        def before_step(self, run):
            seen["gradients"].append(gradient(run.backend))

    return Spy, seen


class TwoTurns(rlhub.Environment):
    def load(self):
        return [self.task(f"Say {n}.") for n in range(12)]

    async def step(self, episode):
        return "Again." if len(episode.turns) == 1 else None

    def default_reward(self):
        return letters


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"lora": {"rank": 8, "targets": "q_proj,down_proj,lm_head"}},
        {"minibatches": 2, "epochs": 2, "methods": {"grpo": {"kl": 0.001, "ratio": "sequence", "advantage": "mean"}}},
    ],
    ids=["grpo", "lora", "gspo"],
)
def test_it_learns_and_the_exported_model_keeps_what_it_learnt(run, keys):
    result = run(steps=40, tasks_per_step=2, group_size=32, eval={"samples": 16}, **keys)["results"]["dataset"]
    assert result["after"]["mean"] > result["before"]["mean"] + 0.2 and "constant" in result["baselines"]
    assert AutoModelForCausalLM.from_pretrained("run/model").dtype == torch.float32
    best = json.loads(Path("run/summary.json").read_text())["checkpoints"]["best"]
    for model in ("run", f"run/{best}"):
        keys = {"data": "sums.csv", "reward": letters, "samples": 16, "sampling": {"max_tokens": 6}}
        again = rlhub.evaluate("dataset", model=model, out=f"eval-{len(model)}", device="cpu", **keys)
        assert again["results"]["dataset"]["model"]["mean"] == pytest.approx(result["after"]["mean"], abs=0.03)


def test_the_trainer_learns_from_the_ids_that_were_sampled(run, tiny_model):
    method, seen = spy()
    run(TwoTurns, methods=[method], steps=1)
    turns = [turn for group in seen["groups"] for episode in group.episodes for turn in episode.turns]
    tokenizer = make_tokenizer()
    assert sum(tokenizer.encode(turn.reply) != turn.reply_ids for turn in turns) > len(turns) / 2
    assert [(row.context, row.targets) for row in seen["rows"]] == [(t.context_ids, t.reply_ids) for t in turns]
    assert logged("metrics")[0]["sampler_gap"] < 1e-5

    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    for group in seen["groups"]:
        rewards = torch.tensor([score.value for score in group.scores])
        for episode, advantage in zip(group.episodes, (rewards - rewards.mean()) / (rewards.std() + 1e-6), strict=True):
            for turn in episode.turns:
                ids = torch.tensor([*turn.context_ids, *turn.reply_ids])
                nll = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
                (advantage * nll[-len(turn.reply_ids) :].sum() / sum(len(t.reply_ids) for t in turns)).backward()
    assert relative_error(seen["gradients"][0], torch.cat([p.grad.flatten() for p in model.parameters()])) < 1e-4


def test_micro_batching_changes_no_gradient_even_off_policy(run):
    found = []
    for budget in (1, 4096):
        method, seen = spy()
        methods = {method: {}, "grpo": {"ratio": "sequence", "kl": 0.1}}
        run(TwoTurns, methods=methods, steps=1, epochs=2, micro_batch_tokens=budget, out=f"run{budget}")
        found.append(seen["gradients"][1])
    assert relative_error(*found) < 1e-3


def test_a_failed_score_is_out_of_the_baseline_and_the_loss(run):
    async def flaky(replies):
        return [float("nan"), 5, 7, 9][: len(replies)] if len(replies) > 1 else [0]

    method, seen = spy()
    run(reward=flaky, methods=[method], steps=1, max_failure_share=0.5)
    assert [(row.episode, round(row.columns["advantage"])) for row in seen["rows"]] == [(1, -1), (2, 0), (3, 1)] * 4
    assert [logged("metrics")[0][key] for key in ("failed", "reward")] == [4, 7]


def test_a_dying_grader_stops_the_run_at_a_checkpoint_and_it_resumes_unharmed(run):
    source = "import os\ncalls = []\nasync def score(reply):\n    calls.append(1)\n"
    write("my.py", source + "    return None if os.path.exists('down') and len(calls) > 45 else len(set(reply))")
    Path("down").touch()
    with pytest.raises(RunError, match="scores failed.*--out run to resume"):
        run(reward="my.py:score", steps=4)
    summary = json.loads(Path("run/summary.json").read_text())
    assert (summary["status"], summary["steps"]) == ("stopped", 2) and summary["failures"][0]["reply"]
    Path("down").unlink()
    run(reward="my.py:score", steps=4)
    run(reward="my.py:score", steps=4, out="unbroken")
    assert torch.equal(weights("run/model"), weights("unbroken/model"))
    assert read_lines("run/episodes.jsonl") == read_lines("unbroken/episodes.jsonl")


def test_skipping_flat_groups_is_only_a_saving(run):
    async def mostly_flat(reply, answer: int):
        return len(set(reply)) * (answer % 8 == 0)

    class NeverSkips(Method):
        @stage
        def token_loss(self):
            return [LossTerm("nothing", lambda tokens: 0 * tokens.logprobs)]

    found = []
    for extra in ([], [NeverSkips]):
        method, seen = spy()
        run(reward=mostly_flat, methods=[method, *extra], steps=1, tasks_per_step=12, out=f"run{len(extra)}")
        found += seen["gradients"]
    assert 0 < logged("metrics", out="run0")[0]["flat_share"] < 1
    assert relative_error(*found) < 1e-5


def test_refill_draws_until_enough_groups_teach_something(run):
    async def mostly_flat(replies, answer: int):
        return [n * (answer % 6 == 0) for n in range(len(replies))]

    run(reward=mostly_flat, refill=20, steps=1)
    groups = {line["group"]: int(line["data"]["answer"]) for line in logged("episodes")}
    assert len(groups) > 4 and sum(answer % 6 == 0 for answer in groups.values()) == 4


def test_a_mix_follows_its_weights_and_logs_each_environments_parts(run):
    write_lines("words.jsonl", [{"prompt": f"Say word {n}."} for n in range(20)])

    def with_part(name):
        async def reward(reply):
            return rlhub.Score(len(reply), parts={name: 1})

        return reward

    mix = [
        {"name": "dataset", "label": "sums", "data": "sums.csv", "reward": with_part("a"), "weight": 3},
        {"name": "dataset", "label": "words", "data": "words.jsonl", "reward": with_part("b")},
    ]
    assert list(run(mix)["results"]) == ["sums", "words"]
    assert Counter(line["env"] for line in logged("episodes")) == {"sums": 24, "words": 8}
    parts = {name: figures["parts"] for name, figures in logged("metrics")[0]["environments"].items()}
    assert parts == {"sums": {"a": 1}, "words": {"b": 1}}


@pytest.mark.parametrize("base", [False, True], ids=["chat", "base model"])
def test_a_warm_start_teaches_the_reference_and_the_end_of_the_turn(run, tmp_path, base):
    write_lines("yes.jsonl", [{"prompt": f"q{n}", "answer": "y"} for n in range(20)])
    model = save_model(tmp_path / "base", template=None) if base else None
    keys = {"warm_start": {"steps": 60, "lr": 0.01, "batch_size": 2}, "sampling": {"max_tokens": 30}}
    summary = run({"name": "dataset", "data": "yes.jsonl"}, model=model, steps=0, eval={"temperature": 0}, **keys)
    assert [summary["results"]["dataset"][stage]["success"] for stage in ("before", "after")] == [0, 1]
    assert logged("episodes", "eval")[-1]["turns"][0]["finish"] == "stop"


def test_held_out_tasks_are_never_trained_on_and_evaluating_changes_nothing(run):
    rows = [{"id": f"train{n}", "prompt": f"q{n}", "split": "train"} for n in range(6)]
    write_lines("leaky.jsonl", [*rows, {"id": "test", "prompt": "q0", "split": "test"}])
    run(data="leaky.jsonl", steps=3, eval={"every": 1})
    run(data="leaky.jsonl", steps=3, out="quiet")
    assert {line["task"] for line in logged("episodes")} == {f"train{n}" for n in range(1, 6)}
    assert [line["step"] for line in logged("metrics", "eval")] == [0, 1, 2, 3]
    assert torch.equal(weights("run/model"), weights("quiet/model"))


def test_the_last_and_the_best_checkpoint_are_kept(run):
    class Saboteur(Method):
        @stage
        def before_step(self, run, step):
            if run.step > 6:
                run.backend.keep_gradient("own")
                run.backend.add_gradient("own", -2)
                step.rate *= 5

    summary = run(methods=[Saboteur], steps=18, eval={"every": 6, "samples": 16}, checkpoint_every=1)
    assert summary["checkpoints"] == {"last": "checkpoints/step-000018", "best": "checkpoints/step-000006"}
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["step-000006", "step-000018"]


def test_long_prompts_are_counted_and_left_out(run):
    write_lines("long.jsonl", [{"prompt": "x" * size, "split": "train"} for size in (1, 2, 3, 2000)])
    run(data="long.jsonl", steps=1)
    assert logged("metrics")[0]["too_long"] == 4 and len(logged("episodes")) == 12


def test_methods_wrap_stages_add_rows_and_probe(run):
    class Reshaping(Method):
        needs = frozenset({"reference"})

        @stage
        async def select_tasks(self, run, count, proceed):
            tasks = await proceed(count)
            probes = await run.sample(tasks[:1], 2, run.policy(reference=True, prefill="ab"))
            assert probes[0].episodes[1].reply.startswith("ab")
            return tasks[:2]

        @stage(wrapper=True)
        def advantages(self, rewards):
            rewards[:] = [[0, 0, 0, 2] for _ in rewards]
            return (yield)

        @stage
        def rows(self, rows):
            rows.append(Row([1], [2], "supervised"))

    method, seen = spy()
    summary = run(methods={method: {}, Reshaping: {}, "grpo": {"advantage": "mean"}}, steps=1)
    assert [row.columns.get("advantage") for row in seen["rows"]] == [-0.5, -0.5, -0.5, 1.5] * 2 + [None]
    assert summary["samples"] == 10 and logged("metrics")[0]["loss/supervised"] > 0


class Misspelt(Method):
    @stage
    def advantage(self):
        pass


class Unmarked(Method):
    def observe(self):
        pass


class Needy(Method):
    needs = frozenset({"telepathy"})


class OwnLoss(Method):
    @stage
    def token_loss(self):
        return [LossTerm("policy", abs)]


class OtherLoss(OwnLoss):
    pass


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ([Misspelt], "did you mean 'advantages'"),
        ([Unmarked], "mark it @stage"),
        ([Needy], "needs 'telepathy'"),
        ([OwnLoss, OtherLoss], "ownloss and otherloss both define the policy loss"),
    ],
)
def test_a_misfit_method_is_refused_before_the_model_loads(run, methods, message):
    with pytest.raises(UsageError, match=message):
        run(methods=methods, model="/no/such/model")


def test_a_mistyped_model_does_not_spoil_the_run_folder(run):
    with pytest.raises(UsageError, match="no model folder"):
        run(model="/no/such/model")
    assert not Path("run").exists()
    assert run()["status"] == "finished"


def test_an_episode_that_outgrows_the_context_is_invalid_and_not_left_out(run):
    run(TwoTurns, steps=1, overrides={"sampling.max_prompt_tokens": 100})
    assert [line["score"]["status"] for line in logged("episodes")] == ["invalid"] * 16


def test_an_error_in_the_update_loses_no_finished_step(run):
    class Brittle(Method):
        @stage
        def reweight(self, run):
            if run.step == 3:
                raise MemoryError

    with pytest.raises(MemoryError):
        run(methods=[Brittle], steps=5)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "stopped"
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000002"]


def test_diverged_weights_never_replace_a_good_checkpoint(run):
    class Poison(Method):
        needs = frozenset({"model"})

        @stage
        def observe(self, run):
            assert run.backend.model(torch.tensor([[1, 2]]), output_hidden_states=True).hidden_states
            if run.step == 3:
                run.backend.model.lm_head.weight.data.fill_(torch.nan)

    with pytest.raises(RunError, match="NaN"):
        run(methods=[Poison], steps=5, checkpoint_every=2)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000002"]


def test_a_run_that_never_trained_leaves_its_folder_free(run):
    with pytest.raises(RunError, match="max_prompt_tokens"):
        run(overrides={"sampling.max_prompt_tokens": 3})
    assert run()["status"] == "finished"


def test_rows_can_be_cut_or_edited_in_a_minibatch(run):
    class Cuts(Method):
        @stage
        def reweight(self, rows):
            rows[:3] = [rows[0].cut(0), rows[1].cut(2), rows[2].edited(targets=[5])]
            assert len(rows[1].columns["anchor"]) == 2 and "sampler" not in rows[2].columns

    run(methods={Cuts: {}, "grpo": {"kl": 1}}, steps=1, epochs=2, optimizer={"lr": 0})
    assert logged("metrics")[0]["loss/kl"] == pytest.approx(0, abs=1e-8)


def test_adapters_load_as_the_model_that_was_trained(run, monkeypatch):
    run(lora=True, out="first")
    run(lora=True, model="first/checkpoints/step-000002", out="second")
    monkeypatch.chdir("second")
    rows = [Row([1, 2], list(range(40)))]
    [merged], [chained] = (backend_of(path).logprobs(rows) for path in ("model", "checkpoints/step-000002"))
    assert chained == pytest.approx(merged, abs=1e-4)
    in_bf16 = LocalBackend(Recipe(model=".", precision="bf16", device="cpu"), threading.Event(), False)
    assert any("lora" in name for name, _ in in_bf16.model.named_parameters())


def test_a_first_step_without_signal_says_why(run, capfd):
    run({"name": "dataset", "data": "sums.csv"}, steps=1)
    assert "every reply was invalid (the reply was cut at the token limit" in capfd.readouterr().err
