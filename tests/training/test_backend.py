import pytest
import torch
from hypothesis import given, strategies as st
from transformers import AutoModelForCausalLM, GenerationConfig

from rlhub_trainers.backends.local import forward
from rlhub_trainers.backends.local.attention import SHARING_ARCHITECTURES
from rlhub_trainers.backends.local.tree import PrefixTree, even_parts, shared_batches
from rlhub_trainers.backends.requests import Decoding, Request
from rlhub_trainers.grpo import Grpo
from rlhub_trainers.losses import Loss
from rlhub_trainers.rows import Row
from tiny import backend_of, gradient, plain_logprobs, random_rows, relative_error, save_model

MIXED = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
MODELS = {
    "llama": ("llama", {"tie_word_embeddings": True, "attention_dropout": 0.5}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "mistral past its window": ("mistral", {"sliding_window": 6}),
    "qwen2 past its window": ("qwen2", {"use_sliding_window": True, **MIXED}),
    "gemma3 past its window": ("gemma3_text", MIXED),
    "olmo2": ("olmo2", {}),
    "smollm3": ("smollm3", {"no_rope_layers": [1, 0]}),
    "gpt2": ("gpt2", {}),
    "opt": ("opt", {"ffn_dim": 64, "word_embed_proj_dim": 32}),
    "gemma2": ("gemma2", MIXED),
    "mamba": ("mamba", {"state_size": 4}),
}
LOSS = Loss(Grpo().token_loss())


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    kind, options = MODELS[request.param]
    return save_model(tmp_path_factory.mktemp(kind), kind, **options)


def plain_gradient(folder, rows, temperature=1.0):
    """One reply at a time, through the model as transformers loads it."""
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    for row in rows:
        logprobs = plain_logprobs(model, row.context, row.targets, temperature)
        (-(logprobs * torch.tensor(row.columns["advantage"])).sum() / sum(len(r.targets) for r in rows)).backward()
    return torch.cat([value.grad.flatten() for value in model.parameters()])


def test_every_sharing_architecture_is_compared():
    assert set(SHARING_ARCHITECTURES) <= {kind for kind, _ in MODELS.values()}


def test_the_gradient_equals_the_plain_one_at_any_micro_batch_size(model):
    rows = random_rows()
    expected = plain_gradient(model, rows)
    for budget in (1, 40, 150, 10_000):
        backend = backend_of(model, micro_batch_tokens=budget, gradient_checkpointing=budget == 150)
        assert backend.shared == (backend.model.config.model_type in SHARING_ARCHITECTURES)
        backend.forward_backward(rows, LOSS)
        assert relative_error(gradient(backend), expected) < 1e-5


def test_the_sampler_reports_the_plain_models_probabilities(model):
    prompts = [tuple(row.context) for row in random_rows()]
    requests = [Request(prompt, 3 + 2 * n, seed=n) for n, prompt in enumerate(prompts)]
    sampled = backend_of(model, micro_batch_tokens=100).sample(requests, Decoding(0.7, 1, frozenset(range(9))))
    plain = AutoModelForCausalLM.from_pretrained(model, attn_implementation="eager")
    assert {reply.finish for reply in sampled} == {"stop", "length"}
    for request, reply in zip(requests, sampled, strict=True):
        assert reply.ids[-1] < 9 if reply.finish == "stop" else len(reply.ids) == request.max_tokens
        assert reply.logprobs == pytest.approx(plain_logprobs(plain, request.prompt, reply.ids, 0.7).tolist(), abs=1e-4)


@pytest.mark.parametrize("keys", [{"gradient_checkpointing": True}, {"share_prompts": False}, {}])
def test_memory_savers_keep_the_gradient(tiny_model, keys, monkeypatch):
    monkeypatch.setattr(forward, "LOGITS_AT_ONCE", 2000)
    rows = random_rows()
    backend = backend_of(tiny_model, sampling={"temperature": 0.5}, **keys)
    passes = []
    backend.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: passes.append(1))
    backend.forward_backward(rows, LOSS)
    assert relative_error(gradient(backend), plain_gradient(tiny_model, rows, 0.5)) < 1e-5
    assert len(passes) == (2 if keys.get("gradient_checkpointing") else 1)


def test_bf16_arithmetic_keeps_fp32_weights_and_nearly_the_gradient(tiny_model):
    backend, rows = backend_of(tiny_model, precision="bf16"), random_rows()
    [reply] = backend.sample([Request((1, 2, 3), 8, 0)], Decoding(1, 1))
    assert reply.logprobs == pytest.approx(backend.logprobs([Row((1, 2, 3), reply.ids)])[0], abs=0.05)
    backend.forward_backward(rows, LOSS)
    assert gradient(backend).dtype == torch.float32
    assert 1e-4 < relative_error(gradient(backend), plain_gradient(tiny_model, rows)) < 0.1


def test_a_shared_prompt_passes_through_the_model_once(tiny_model):
    backend, seen = backend_of(tiny_model), []
    backend.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numel()))
    prompt = tuple(range(100))
    sampled = backend.sample([Request(prompt, 2, seed) for seed in range(8)], Decoding(1, 1))
    backend.forward_backward([Row(prompt, [n, 0]) for n in range(8)], LOSS)
    backend.sample([Request(prompt, 2, seed) for seed in range(8)], Decoding(0, 1))
    assert seen == [100, len({reply.ids[0] for reply in sampled}), 108, 100, 1]


def test_a_reply_does_not_depend_on_its_batch(tiny_model):
    backend, decoding = backend_of(tiny_model), Decoding(0.05, 1)
    requests = [Request((1, 2 + seed % 2), 8, seed) for seed in range(24)]
    together = [reply.ids for reply in backend.sample(requests, decoding)]
    assert len({ids[0] for ids in together}) < len({tuple(ids) for ids in together})  # some fork late
    assert together == [backend.sample([request], decoding)[0].ids for request in requests]


@pytest.mark.parametrize("share", [True, False])
def test_sampling_follows_the_model_and_ignores_its_generation_config(tmp_path, share):
    folder = save_model(tmp_path, initializer_range=0.4)
    GenerationConfig(do_sample=True, top_k=1, repetition_penalty=5.0, suppress_tokens=[*range(99)]).save_pretrained(
        folder
    )
    backend = backend_of(folder, share_prompts=share, sampling={"concurrency": 4000})
    expected = AutoModelForCausalLM.from_pretrained(folder)(torch.tensor([[5, 6]])).logits[0, -1].softmax(-1)

    def shares(temperature, top_p):
        requests = [Request((5, 6), 1, seed) for seed in range(4000)]
        sampled = backend.sample(requests, Decoding(temperature, top_p))
        return torch.tensor([reply.ids[0] for reply in sampled]).bincount(minlength=len(expected)) / 4000

    assert (shares(1, 1) - expected).abs().max() < 0.025
    assert shares(0, 1)[expected.argmax()] == shares(1, 1e-6)[expected.argmax()] == 1


def test_a_step_clips_as_torch_does_and_skips_a_broken_gradient(tiny_model):
    backend, rows = backend_of(tiny_model, optimizer={"max_grad_norm": 0.01}), random_rows()
    backend.forward_backward(rows, LOSS)
    before = gradient(backend)
    assert backend.step(1e-3) == pytest.approx(before.norm().item(), rel=1e-4)
    moment = torch.cat([backend.optimizer.state[value]["exp_avg"].flatten() for value in backend.trained.values()])
    assert relative_error(moment, 0.1 * 0.01 * before / before.norm()) < 1e-4
    logprobs = backend.logprobs(rows)
    backend._gradient()[0].fill_(torch.nan)
    backend.step(1e-3)
    assert backend.logprobs(rows) == logprobs and not gradient(backend).any()


def test_gradient_operations_and_the_reference_survive_a_checkpoint(tiny_model, tmp_path):
    backend, rows = backend_of(tiny_model), random_rows()
    backend.begin_rl(keep_reference=True)
    original = backend.logprobs(rows)
    backend.forward_backward(rows[:3], LOSS)
    first = gradient(backend)
    backend.keep_gradient("first")
    backend.step(0.01)
    backend.save(tmp_path)
    backend = backend_of(tiny_model)
    backend.load(tmp_path)
    assert backend.logprobs(rows, reference=True) == original != backend.logprobs(rows)
    backend.forward_backward(rows, LOSS)
    second = gradient(backend)
    assert backend.dot("first") == pytest.approx((first @ second).item(), rel=1e-4)
    backend.add_gradient("first", -2)
    assert relative_error(gradient(backend), second - 2 * first) < 1e-6


def test_entropies_match_the_plain_model(tiny_model):
    logits = AutoModelForCausalLM.from_pretrained(tiny_model)(torch.tensor([[1, 2, 3]])).logits[0, 1:]
    expected = torch.distributions.Categorical(logits=logits).entropy().tolist()
    assert backend_of(tiny_model).entropies([Row([1, 2], [3, 4])])[0] == pytest.approx(expected, abs=1e-5)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8), st.integers(1, 12))
def test_the_tree_holds_each_prefix_once_and_knows_its_ancestors(sequences, budget):
    tree = PrefixTree.of(sequences)
    assert len(tree.tokens) == len({tuple(ids[: n + 1]) for ids in sequences for n in range(len(ids))})
    for ids, path in zip(sequences, tree.paths, strict=True):
        assert tree.tokens[path].tolist() == ids and tree.positions[path].tolist() == list(range(len(ids)))
        assert [node for node in range(path[-1] + 1) if path[-1] < tree.subtree_end[node]] == path.tolist()
    batches = list(shared_batches(sequences, budget))
    assert sorted(sum(batches, [])) == list(range(len(sequences)))
    assert all(len(b) == 1 or len(PrefixTree.of([sequences[n] for n in b]).tokens) <= budget for b in batches)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=30), st.integers(1, 5))
def test_ranks_get_every_sequence_once_and_about_equal_work(sequences, count):
    for shared in (True, False):
        parts = even_parts(sequences, count, shared=shared)
        assert len(parts) == count and sorted(sum(parts, [])) == list(range(len(sequences)))

        def work(own, shared=shared):
            return len(PrefixTree.of(own).tokens) if shared else sum(map(len, own))

        assert max(work([sequences[n] for n in part]) for part in parts) <= work(sequences) / count + 2 * 6
