"""Picks the device and precision, and loads the model."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

from rlhub import UsageError
from rlhub.errors import describe
from rlhub.settings import Lora, Recipe

from .attention import IMPLEMENTATION, can_share


def pick_device(recipe: Recipe) -> tuple[torch.device, torch.dtype]:
    name = recipe.device if recipe.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    usable = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    usable += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in usable:
        raise UsageError(f"this machine has no device {name!r}; choose from: {', '.join(usable)}")
    native_bf16 = name != "cpu" and torch.cuda.get_device_capability(name)[0] >= 8
    bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and native_bf16)
    return torch.device(name), torch.bfloat16 if bf16 else torch.float32


def load_model(name: str, dtype: torch.dtype, share_prompts: bool) -> tuple[Any, Any, bool]:
    """The model, its tokenizer, and whether it takes the shared-prompt path."""
    transformers.logging.disable_progress_bar()
    path = Path(name).expanduser()
    if (path / "run.json").is_file() and not (path / "model").is_dir():
        raise UsageError(f"the run {name} has no model yet; finish it, or pass a checkpoint's folder")
    path = path / "model" if (path / "model").is_dir() else path
    if not path.is_dir() and (path.is_absolute() or (len(path.parts) > 1 and Path(path.parts[0]).exists())):
        raise UsageError(f"there is no model folder {name}; check --model")
    source = base = str(path) if path.is_dir() else name
    if (adapter := path / "adapter_config.json").is_file():
        base = json.loads(adapter.read_bytes())["base_model_name_or_path"]
    try:
        config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
        shared = share_prompts and can_share(config)
        attention = {"attn_implementation": IMPLEMENTATION} if shared else {}
        model = transformers.AutoModelForCausalLM.from_pretrained(
            base, dtype=dtype, trust_remote_code=False, **attention
        )
        if base != source:
            from peft import PeftModel

            model = PeftModel.from_pretrained(model, source).merge_and_unload().requires_grad_()
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:
        raise UsageError(f"cannot load the model {name} ({describe(error)[:400]}); check --model") from error
    # Dropout would make the trainer's probabilities differ from the sampler's.
    return model.eval(), tokenizer, shared


def add_lora(model: Any, lora: Lora, seed: int) -> Any:
    """Adds adapters to `model` in place, and returns peft's wrapper."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets or "all-linear", task_type="CAUSAL_LM"
    )
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            return get_peft_model(model, config).eval()
    except ValueError as error:
        raise UsageError(f"LoRA does not fit this model ({describe(error)[:300]}); set lora.targets") from error
