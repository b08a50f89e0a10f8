"""Roughly how much memory and disk a recipe needs, from the model's shapes alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from rlhub import Task
from rlhub.errors import PromptTooLong
from rlhub.settings import Recipe

from .backends.hardware import Hardware
from .backends.local.attention import can_share
from .backends.local.forward import LOGITS_AT_ONCE
from .backends.local.loading import add_lora, chat_for, find_model, load_outline
from .backends.verl.settings import ROLLOUT, passed_through

_CHECKPOINTS_AT_ONCE = 3


@dataclass(frozen=True)
class Estimate:
    """In bytes. Memory is for each rank."""

    parameters: int
    state: int
    """Weights, gradient, optimizer and reference."""
    update: int
    sampling: int
    disk: int

    @property
    def memory(self) -> int:
        return self.state + max(self.update, self.sampling)


def estimate(recipe: Recipe, hardware: Hardware, tasks: Sequence[Task], *, reference: bool) -> Estimate:
    source = find_model(str(recipe.model), as_adapters=False)
    model, tokenizer = load_outline(source, fetch=False)
    chat = chat_for(model.config, model.generation_config, tokenizer, recipe.sampling)
    config, size = model.config.get_text_config(), model.num_parameters()
    if recipe.lora:
        add_lora(model, source, recipe.lora, recipe.seed)
    trained, width = model.num_parameters(only_trainable=True), hardware.dtype.itemsize
    prompt = 0
    for task in tasks:
        with suppress(PromptTooLong):
            prompt = max(prompt, len(chat.prompt(task.messages, recipe.sampling.prefill)[0]))
    row = (recipe.sampling.max_prompt_tokens or prompt) + recipe.sampling.max_tokens

    hidden, layers = config.hidden_size, config.num_hidden_layers
    layer = width * (10 * hidden + 4 * (getattr(config, "intermediate_size", None) or 4 * hidden))
    tokens = max(recipe.micro_batch_tokens, row)
    logits = tokens * config.vocab_size
    logits = min(logits, LOGITS_AT_ONCE) if recipe.share_prompts and can_share(model.config) else logits
    activations = layer + layers * width * hidden if recipe.gradient_checkpointing else layers * layer
    update = tokens * activations + 12 * logits

    heads = getattr(config, "num_attention_heads", 1)
    cached = 2 * layers * width * hidden * (getattr(config, "num_key_value_heads", None) or heads) // heads
    sampling = recipe.sampling.concurrency * row * cached
    if recipe.backend == "local":
        frozen = width * size if recipe.lora else 0
        state = frozen + (16 + 4 * reference + 2 * hardware.bf16) * trained
    else:  # all is sharded and in fp32, the reference waits on the host, and the sampler has weights of its own
        state = (4 * size * bool(recipe.lora) + 16 * trained) // hardware.ranks
        given = passed_through(recipe)
        sampling += width * size // int(given.get(f"{ROLLOUT}.tensor_model_parallel_size", 1))
        if hardware.device == "cuda" and hardware.memory:
            sampling = int(float(given.get(f"{ROLLOUT}.gpu_memory_utilization", 0.5)) * hardware.memory)
    return Estimate(size, state, update, sampling, _CHECKPOINTS_AT_ONCE * (12 + 4 * reference) * trained + 4 * size)
