"""What every backend must do, through its public operations alone. Gradients are compared with the local backend's."""

import json
import math
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

from rlhub import RunError
from rlhub_trainers import LossTerm, Row
from rlhub_trainers.backends.requests import Decoding, Request
from rlhub_trainers.grpo import Grpo
from rlhub_trainers.losses import Loss, normalise
from tiny import (
    backend_of,
    flat,
    plain_logprobs,
    random_rows,
    relative_error,
    save_model,
    stored_gradient,
)

LOSS = Loss(Grpo(kl=0.3, entropy=0.05).token_loss())
TIED = {"tie_word_embeddings": True, "attention_dropout": 0.5}
OFFLOADED = {"fsdp_size": 1, "param_offload": True, "optimizer_offload": True, "reshard_after_forward": False}
SETUPS = {
    "local": ("llama", TIED, {}),
    "local LoRA": ("qwen2", {}, {"lora": {"rank": 1}}),
    "verl 1 rank": ("llama", TIED, {"gpus": 1}),
    "verl 2 ranks": ("qwen3", {}, {"gpus": 2, "gradient_checkpointing": True}),
    "verl 2 ranks LoRA": ("qwen2", {}, {"gpus": 2, "lora": {"rank": 1}}),  # one rank's shard is then empty
    "verl 2 ranks own passes": ("gemma2", {}, {"gpus": 2, "verl": {"model.use_remove_padding": True}}),
    "verl 2 replicas offloaded": ("llama", {}, {"gpus": 2, "verl": {"actor.fsdp_config": OFFLOADED}}),
}
KEYS = {"micro_batch_tokens": 60, "sampling": {"temperature": 0.7}, "optimizer": {"weight_decay": 0.1}}


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.verl] * ("verl" in name)) for name in SETUPS]
)
def started(request, tmp_path_factory):
    kind, options, keys = SETUPS[request.param]
    model, start = save_model(tmp_path_factory.mktemp(kind), kind, **options), tmp_path_factory.mktemp("start")
    backend = backend_of(model, backend=request.param.split()[0], **KEYS | keys)
    backend.save(start)
    yield backend, start, partial(backend_of, model, **KEYS | {"lora": keys.get("lora"), "micro_batch_tokens": 9999})
    backend.close()


@pytest.fixture
def backend(started):
    started[0].load(started[1])
    return started[0]


@pytest.fixture
def local(started):
    return started[2]()


def mixed_rows(backend):
    """An odd number of rows, with advantages for each token, moved anchors, and supervised rows."""
    rows = random_rows()
    for row, own in zip(rows, backend.logprobs(rows), strict=True):
        row.columns |= {"anchor": [value + 0.05 for value in own], "reference": [value - 0.3 for value in own]}
    rows += [Row(rows[n].context, [7, 8, 9][:n], "supervised", episode=n) for n in (1, 3)]
    normalise(rows, "token")
    return rows


def learn(backend, rows, steps=1):
    for _ in range(steps):
        backend.forward_backward(rows, LOSS)
        norm = backend.step(0.003)
    return norm


def sample(backend, reference=False):
    requests = [Request(tuple(row.context), 3 + n, seed=n) for n, row in enumerate(random_rows())]
    replies = backend.sample(requests, Decoding(0.7, 1, frozenset(range(20))), reference)
    return requests, replies, [Row(request.prompt, reply.ids) for request, reply in zip(requests, replies, strict=True)]


@pytest.mark.parametrize("cuts", [[slice(None)], [slice(1)], [slice(2), slice(2, 5), slice(0), slice(5, None)]])
def test_the_gradient_and_the_loss_are_the_local_backends(backend, local, cuts, tmp_path):
    rows = mixed_rows(local)
    learn(local, rows)  # at their first weights, half of the adapters have no gradient
    local.save(tmp_path)
    backend.load(tmp_path)
    expected = local.forward_backward([row for cut in cuts for row in rows[cut]], LOSS)
    found = [backend.forward_backward(rows[cut], LOSS) for cut in cuts]
    assert relative_error(stored_gradient(backend), stored_gradient(local)) < 1e-5
    assert {name: sum(own.get(name, 0) for own in found) for name in expected} == pytest.approx(expected, abs=1e-5)


def test_logprobs_and_entropies_come_back_in_the_rows_order(backend, local):
    rows = random_rows()
    for read in ("logprobs", "entropies"):
        found = getattr(backend, read)(rows)
        assert [len(own) for own in found] == [len(row.targets) for row in rows]
        assert flat(found) == pytest.approx(flat(getattr(local, read)(rows)), abs=1e-5)
    assert backend.logprobs([]) == []


def test_steps_are_the_local_backends(backend, local):
    rows = mixed_rows(local)
    before = flat(local.logprobs(rows))
    assert learn(backend, rows, 3) == pytest.approx(learn(local, rows, 3), rel=1e-3)
    assert backend.step(0.003) == local.step(0.003) == 0  # with no rows, momentum and decay still act
    assert flat(backend.logprobs(rows)) == pytest.approx(flat(local.logprobs(rows)), abs=2e-3)
    assert flat(backend.logprobs(rows)) != pytest.approx(before, abs=0.1)


def test_the_sampler_follows_the_trainer_through_updates(backend):
    rows = mixed_rows(backend)
    for _ in range(4):
        requests, replies, sampled = sample(backend)
        assert flat(reply.logprobs for reply in replies) == pytest.approx(flat(backend.logprobs(sampled)), abs=1e-4)
        learn(backend, rows)
        assert flat(reply.logprobs for reply in replies) != pytest.approx(flat(backend.logprobs(sampled)), abs=1e-3)
    assert {reply.finish for reply in replies} == {"stop", "length"}
    for request, reply in zip(requests, replies, strict=True):
        assert reply.ids[-1] < 20 if reply.finish == "stop" else len(reply.ids) == request.max_tokens


def test_a_seed_gives_the_local_backends_reply_and_a_text_stops_it(backend, local):
    requests = [Request((1, 2, 3), 40, seed) for seed in range(9)]
    decoding = Decoding(1, 0.9, stop_texts=("a", "b"))
    replies = [(reply.ids, reply.finish) for reply in backend.sample(requests, decoding)]
    assert replies == [(reply.ids, reply.finish) for reply in local.sample(requests, decoding)]
    assert min(len(ids) for ids, _ in replies) < 40


def test_the_reference_is_the_model_as_rl_began(backend):
    rows = mixed_rows(backend)
    with pytest.raises(RunError, match="add 'reference'"):
        backend.logprobs(rows, reference=True)
    learn(backend, rows)
    backend.begin_rl(keep_reference=True)
    warmed, replies = pytest.approx(flat(backend.logprobs(rows)), abs=1e-5), sample(backend)[2]
    learn(backend, rows, 3)
    trained = flat(backend.logprobs(rows))
    assert sample(backend)[2] != replies == sample(backend, reference=True)[2] != sample(backend)[2]
    assert flat(backend.logprobs(rows, reference=True)) == warmed != trained == flat(backend.logprobs(rows))


def test_gradient_operations_survive_sampling_and_passes(backend):
    rows = mixed_rows(backend)
    backend.forward_backward(rows[:3], LOSS)
    first = stored_gradient(backend)
    backend.keep_gradient("first")
    backend.clear_gradient()
    assert backend.dot() == 0
    backend.forward_backward(rows, LOSS)
    second = stored_gradient(backend)
    sample(backend), backend.logprobs(rows)
    products = [backend.dot("first"), backend.dot(), backend.dot("first", "first")]
    assert products == pytest.approx(torch.stack([first @ second, second @ second, first @ first]).tolist(), rel=1e-4)
    backend.add_gradient("first", -2)
    assert relative_error(stored_gradient(backend), second - 2 * first) < 1e-6
    assert backend.step(0.0) == pytest.approx((second - 2 * first).norm().item(), rel=1e-4)


def test_a_gradient_that_is_not_finite_changes_nothing(backend):
    rows = mixed_rows(backend)
    before = backend.logprobs(rows)
    rows[0].columns["advantage"] = math.inf
    assert not math.isfinite(learn(backend, rows))
    assert backend.logprobs(rows) == before and backend.dot() == 0


def test_a_checkpoint_restores_everything_here_and_on_the_local_backend(backend, local, tmp_path):
    rows = mixed_rows(backend)
    backend.begin_rl(keep_reference=True)
    backend.forward_backward(rows, LOSS)
    backend.keep_gradient("kept")
    learn(backend, rows, 2)
    backend.save(tmp_path)

    def go_on(each):
        learn(each, rows)
        return [*flat(each.logprobs(rows)), *flat(each.logprobs(rows, reference=True)), each.dot("kept", "kept")]

    expected = go_on(backend)
    backend.begin_rl(keep_reference=True)
    backend.keep_gradient("kept")
    backend.forward_backward(rows, LOSS)  # a pending gradient must not outlive the load
    backend.load(tmp_path)
    local.load(tmp_path)
    assert go_on(backend) == expected
    assert go_on(local) == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_a_loss_that_raises_on_some_rows_tells_why_and_keeps_the_weights(backend):
    def fussy(tokens):
        if any(len(row.context) == 1 for row in tokens.rows):
            raise ValueError("too short")
        return tokens.logprobs

    rows = random_rows()
    before = backend.logprobs(rows)
    with pytest.raises(Exception, match="too short"):
        backend.forward_backward(rows, Loss([LossTerm("fussy", fussy)]))
    assert backend.logprobs(rows) == before


def test_the_export_loads_in_transformers_at_its_true_precision(backend, tmp_path):
    rows = mixed_rows(backend)
    learn(backend, rows, 2)
    expected = flat(backend.logprobs(rows))
    backend.export(tmp_path)
    assert "rlhub" not in (config := (tmp_path / "config.json").read_text()) and "FSDP" not in config
    assert json.loads(config)["dtype"] == "float32" and (tmp_path / "tokenizer.json").exists()
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert model.dtype == torch.float32
    found = flat(plain_logprobs(model, row.context, row.targets, 0.7).tolist() for row in rows)
    assert found == pytest.approx(expected, abs=1e-4)
