"""A recipe in verl's terms. This needs no verl, so that data can be exported from any machine."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rlhub import UsageError
from rlhub.settings import Recipe

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
OWN_SAMPLER = "rlhub"
CPU_VARIABLES = {"VERL_USE_EXTERNAL_MODULES": "rlhub_trainers.backends.verl.cpu", "VERL_ENGINE_DEVICE": "cuda"}
"""The first loads our platform in every process. The second picks verl's own FSDP engine, which suits a CPU too."""
QUIET_VARIABLES = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"}

# Set behind the recipe's back, these would part the sampler from the trainer, or the run from its record.
_RECIPE_KEYS = {
    r"model\.(path|tokenizer_path|hf_config_path|custom_chat_template|lora_adapter_path)": "model",
    r"model\.(lora_rank|lora_alpha|target_modules|exclude_modules|lora\.(?!merge).*)": "lora",
    r"model\.enable_gradient_checkpointing": "gradient_checkpointing",
    r"actor\.(grad_clip|optim\.(?!optimizer|override_optimizer_config).*)": "optimizer",
    r"actor\.(use_dynamic_bsz|ppo_max_token_len_per_gpu|ppo_micro_batch_size.*)": "micro_batch_tokens",
    r"actor\.fsdp_config\.(dtype|mixed_precision\.param_dtype)": "precision",
    r"actor\.(clip_ratio.*|use_kl_loss|kl_loss.*|entropy_coeff|policy_loss.*)|algorithm\..*": "methods",
    r"rollout\.(temperature|top_[pk]|repetition_penalty|do_sample|ignore_eos|(prompt|response)_length)": "sampling",
    r"rollout\.n": "group_size",
    r"(trainer|rollout)\.(nnodes|n_gpus_per_node)": "gpus",
    r"ray_kwargs\.ray_init\.address": "ray_address",
}
_READ_BY_WORKERS = (
    r"ray_kwargs\.ray_init\..*|model\..*|actor\.(fsdp_config\.(?!strategy)|optim\.|ulysses_|entropy_|pad_to_length).*"
    r"|rollout\.(?!val_kwargs|multi_turn|agent|trace|log_prob_|prometheus|router|disaggregation|checkpoint_engine.back).*"
)


def engine_settings(recipe: Recipe, model: str, *, cuda: bool, bf16: bool, nodes: int, ranks: int) -> dict[str, Any]:
    """The model, the optimizer and the sampler, under dotted names. `ranks` is for each node."""
    optimizer, sampling = recipe.optimizer, recipe.sampling
    settings: dict[str, Any] = {
        "trainer.nnodes": nodes,
        "trainer.n_gpus_per_node": ranks,
        "trainer.device": "cuda" if cuda else "cpu",
        f"{MODEL}.path": model,
        f"{MODEL}.override_config.attn_implementation": "sdpa",  # flash-attn is no part of verl's vLLM extra
        f"{MODEL}.use_remove_padding": False,
        f"{MODEL}.enable_gradient_checkpointing": recipe.gradient_checkpointing,
        f"{ACTOR}.strategy": "fsdp2",
        f"{ACTOR}.use_dynamic_bsz": True,
        f"{ACTOR}.fsdp_config.use_torch_compile": False,
        f"{ACTOR}.fsdp_config.mixed_precision.param_dtype": "bf16" if bf16 else "fp32",
        f"{ACTOR}.optim.lr": optimizer.lr,
        f"{ACTOR}.optim.betas": list(optimizer.betas),
        f"{ACTOR}.optim.weight_decay": optimizer.weight_decay,
        f"{ACTOR}.optim.clip_grad": optimizer.max_grad_norm,
        f"{ROLLOUT}.name": "vllm" if cuda else OWN_SAMPLER,
        f"{ROLLOUT}.dtype": "bfloat16" if bf16 else "float32",
        f"{ROLLOUT}.tensor_model_parallel_size": 1,
        f"{ROLLOUT}.temperature": sampling.temperature,
        f"{ROLLOUT}.top_p": sampling.top_p,
        "data.max_response_length": sampling.max_tokens,
    }
    if not any(".optim.optimizer" in key for key in passed_through(recipe)):
        settings[f"{ACTOR}.optim.override_optimizer_config.fused"] = True
    if not cuda:
        own = {"batch_size": sampling.concurrency, "budget": recipe.micro_batch_tokens, "share": recipe.share_prompts}
        settings |= {f"{ROLLOUT}.engine_kwargs.{OWN_SAMPLER}.{key}": value for key, value in own.items()}
    if recipe.lora:
        settings |= {
            f"{MODEL}.lora_rank": recipe.lora.rank,
            f"{MODEL}.lora_alpha": recipe.lora.alpha,
            f"{MODEL}.target_modules": recipe.lora.targets or "all-linear",
            f"{ROLLOUT}.load_format": "auto",  # the sampler reads the base model itself, and only adapters travel
        }
    return settings


def passed_through(recipe: Recipe) -> dict[str, Any]:
    """The recipe's `verl` settings under their full dotted names."""
    settings = {}
    for key, value in _leaves(recipe.verl):
        short = key.partition(".")[0] in ("model", "actor", "rollout", "ref")
        settings[f"actor_rollout_ref.{key}" if short else key] = value
    attention = f"{MODEL}.override_config.attn_implementation"
    split = any("ulysses" in key and value != 1 for key, value in settings.items())
    if split and "flash" not in str(settings.get(attention)):  # each rank would attend only to its own slice of a row
        raise UsageError(f"verl's sequence parallelism needs flash-attn; set {attention}=flash_attention_2")
    return settings


def check_read_by_workers(key: str) -> None:
    """Refuses a setting that our loop would leave without effect."""
    short = key.removeprefix("actor_rollout_ref.")
    for pattern, own in _RECIPE_KEYS.items():
        if re.fullmatch(pattern, short):
            raise UsageError(f"verl's {key} is the recipe's to decide; set `{own}` instead")
    if not re.fullmatch(_READ_BY_WORKERS, short):
        raise UsageError(f"only verl's own trainer reads {key}; remove it, or use `rlhub export verl`")


def layout(recipe: Recipe) -> tuple[int, int] | None:
    """The nodes, and the ranks on each, that the recipe asks for."""
    nodes, _, ranks = (recipe.gpus or "").partition("x")
    return (int(nodes), int(ranks)) if recipe.gpus else None


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        name = prefix + str(key).lstrip("+")  # Hydra's mark for a new key
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{name}.")
        else:
            yield name, value
