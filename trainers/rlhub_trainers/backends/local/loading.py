"""Picks the device and precision, and loads the model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from rlhub import UsageError
from rlhub.errors import describe
from rlhub.settings import Lora, Recipe, Sampling

from ...chat import Chat
from ..hardware import split_gpus
from .attention import IMPLEMENTATION, can_share

_ADAPTERS = "adapter_config.json"


def pick_device(recipe: Recipe) -> tuple[torch.device, torch.dtype]:
    name = recipe.device if recipe.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    free, reserved = split_gpus(recipe.reserve_gpus)
    usable = ["cpu", *(["cuda"] if free else []), *(f"cuda:{index}" for index in range(len(free)))]
    if name not in usable:
        beside = " beside the reserved GPUs" if reserved else ""
        raise UsageError(f"this machine has no device {name!r}{beside}; choose from: {', '.join(usable)}")
    native_bf16 = name != "cpu" and torch.cuda.get_device_capability(name)[0] >= 8
    bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and native_bf16)
    return torch.device(name), torch.bfloat16 if bf16 else torch.float32


def find_model(name: str, *, as_adapters: bool) -> str:
    """The absolute path of the folder that `name` means, or else the name on Hugging Face."""
    path = Path(name).expanduser()
    if (path / "run.json").is_file():
        if not (path / "model").is_dir():
            raise UsageError(f"the run {name} has no model yet; finish it, or pass a checkpoint's folder")
        if as_adapters and (adapters := sorted(path.glob(f"checkpoints/step-*/model/{_ADAPTERS}"))):
            return str(adapters[-1].parent.resolve())
    path = path / "model" if (path / "model").is_dir() else path
    if not path.is_dir() and (path.is_absolute() or (len(path.parts) > 1 and Path(path.parts[0]).exists())):
        raise UsageError(f"there is no model folder {name}; check --model")
    return str(path.resolve()) if path.is_dir() else name


def load_model(source: str, dtype: torch.dtype, share_prompts: bool, *, merge: bool) -> tuple[Any, Any, bool]:
    """The model, its tokenizer, and whether it takes the shared-prompt path."""
    with _loading(source):
        model, shared = _load(source, dtype, share_prompts, merge)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # Dropout would make the trainer's probabilities differ from the sampler's.
    return model.eval(), tokenizer, shared


def load_outline(source: str, *, fetch: bool) -> tuple[Any, Any]:
    """The model with shapes in place of weights, and its tokenizer. `fetch` works only on verl's transformers."""
    with _loading(source):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        while base := base_of_adapters(source):
            source = base
        options = {"dtype": torch.float32, "trust_remote_code": False}
        if fetch:  # the files of its weights and its generation config too
            return transformers.AutoModelForCausalLM.from_pretrained(source, device_map="meta", **options), tokenizer
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config, **options), tokenizer


def chat_for(config: Any, generation_config: Any, tokenizer: Any, sampling: Sampling) -> Chat:
    ends: Any = getattr(generation_config, "eos_token_id", None)
    context_size = getattr(config.get_text_config(), "max_position_embeddings", None)
    return Chat(tokenizer, sampling, ends if isinstance(ends, list) else [ends], context_size)


def base_of_adapters(source: str) -> str | None:
    """The model that the adapters in this folder belong to, if it holds adapters."""
    adapters = Path(source, _ADAPTERS)
    return json.loads(adapters.read_bytes())["base_model_name_or_path"] if adapters.is_file() else None


@contextmanager
def _loading(source: str) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:
        raise UsageError(f"cannot load the model {source} ({describe(error)[:400]}); check --model") from error


def _load(source: str, dtype: torch.dtype, share_prompts: bool, merge: bool) -> tuple[Any, bool]:
    if base := base_of_adapters(source):
        from peft import PeftModel

        model, shared = _load(base, dtype, share_prompts, merge=True)
        wrapper = PeftModel.from_pretrained(model, source)
        return wrapper.merge_and_unload().requires_grad_() if merge else model, shared
    shared = share_prompts and can_share(transformers.AutoConfig.from_pretrained(source, trust_remote_code=False))
    options = {"dtype": dtype, "trust_remote_code": False} | ({"attn_implementation": IMPLEMENTATION} if shared else {})
    return transformers.AutoModelForCausalLM.from_pretrained(source, **options), shared


def recompute_layers(model: Any) -> None:
    """Gradient checkpointing. The switch in transformers works only in training mode, which brings dropout."""

    def recomputed(forward: Any, *arguments: Any, **options: Any) -> Any:
        call = partial(forward, **options)
        return checkpoint(call, *arguments, use_reentrant=False) if torch.is_grad_enabled() else call(*arguments)

    if not (layers := [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]):
        raise UsageError("this architecture has no gradient checkpointing; set gradient_checkpointing=false")
    for layer in layers:
        layer.forward = partial(recomputed, layer.forward)


def add_lora(model: Any, source: str, lora: Lora, seed: int) -> Any:
    """Adds adapters to `model` in place, and returns peft's wrapper."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets or "all-linear", task_type="CAUSAL_LM"
    )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            wrapper = get_peft_model(model, config).eval()
    except ValueError as error:
        raise UsageError(f"LoRA does not fit this model ({describe(error)[:300]}); set lora.targets") from error
    wrapper.peft_config["default"].base_model_name_or_path = source  # which may itself be adapters
    return wrapper
