"""Real architectures and a real tokenizer, at a size that trains in milliseconds."""

import threading
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from rlhub.settings import Recipe
from rlhub_trainers.backends.local.backend import LocalBackend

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
    return LocalBackend(Recipe(model=str(model), **{"device": "cpu"} | keys), threading.Event(), True)


def gradient(backend):
    return torch.cat([part.flatten() for part in backend._gradient()])


def relative_error(found, expected):
    assert expected.norm() > 0
    return ((found - expected).norm() / expected.norm()).item()


def weights(folder):
    return torch.cat([value.flatten() for _, value in sorted(load_file(Path(folder, "model.safetensors")).items())])
