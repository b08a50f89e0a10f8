"""Real architectures and a real tokenizer, at a size that trains in milliseconds."""

import random
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rlhub.settings import Recipe
from rlhub_trainers import Row
from rlhub_trainers.backends import backend_class
from rlhub_trainers.losses import normalise

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% if enable_thinking %}<think>\n{% endif %}{% endif %}"
)
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
}


def make_tokenizer(template=TEMPLATE):
    # The merges give text several spellings in tokens, as real vocabularies do.
    merges = [(first, second) for first in "abcdefgh" for second in "abcdefgh"]
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, merges))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(["<|eos|>", "<|start|>", "<|end|>"])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|eos|>", chat_template=template)


def save_model(folder, kind="llama", template=TEMPLATE, **options):
    tokenizer = make_tokenizer(template)
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(kind, **SHAPE | tokens | {"bos_token_id": None, "pad_token_id": None} | options)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def backend_of(model, **keys):
    recipe = Recipe(model=str(model), **{"device": "cpu"} | keys)
    return backend_class(recipe.backend)(recipe, threading.Event(), True)


def gradient(backend):
    return torch.cat([part.flatten() for part in backend._gradient()])


def random_rows():
    """Groups with a common opening, uneven replies, a repeated reply, and a turn that continues another."""
    rng = random.Random(0)

    def ids(count):
        return [rng.randrange(300) for _ in range(count)]

    opening = ids(9)
    pairs = [(p, ids(n)) for p in (opening + ids(130), opening + ids(3), ids(1)) for n in (1, 4, 17)]
    pairs += [pairs[1], (pairs[2][0] + pairs[2][1] + ids(2), ids(5))]
    rows = [
        Row(*pair, episode=n, columns={"advantage": [rng.gauss(0, 1) for _ in pair[1]]}) for n, pair in enumerate(pairs)
    ]
    normalise(rows, "token")
    return rows


def plain_logprobs(model, context, targets, temperature=1.0):
    logits = model(torch.tensor([[*context, *targets]])).logits[0, len(context) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(targets)), targets]


def stored_gradient(backend):
    """The gradient of any backend, read from a checkpoint."""
    backend.keep_gradient("probe")
    with TemporaryDirectory() as folder:
        backend.save(Path(folder))
        dcp_to_torch_save(f"{folder}/optimizer", f"{folder}/whole.pt")
        state = torch.load(f"{folder}/whole.pt")
    return torch.cat([value.flatten() for name, value in sorted(state.items()) if name.startswith("kept/probe/")])


def flat(lists):
    return [value for values in lists for value in values]


def relative_error(found, expected):
    assert expected.norm() > 0
    return ((found - expected).norm() / expected.norm()).item()


def weights(folder):
    return torch.cat([value.flatten() for _, value in sorted(load_file(Path(folder, "model.safetensors")).items())])
