"""Composes verl's config, and checks it against verl's own schema before any worker starts."""

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hydra import compose, initialize_config_module
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.config import HFModelConfig

from rlhub import UsageError
from rlhub.errors import describe, excerpt, suggest
from rlhub.settings import Recipe

from ..hardware import Hardware
from ..local.attention import IMPLEMENTATION, can_share
from .settings import ACTOR, MODEL, OWN_SAMPLER, ROLLOUT, check_read_by_workers, engine_settings, passed_through

_OWN_FORWARD = ("use_remove_padding", "use_fused_kernels", "attn_implementation", "pad_to_length")
"""Only verl's own pass of the model heeds these, so they turn shared prompts off."""


def backend_config(recipe: Recipe, hardware: Hardware, path: str, model_config: Any) -> DictConfig:
    """For our loop. `model_config` is the transformers config of the model at `path`."""
    given = passed_through(recipe)
    ours = engine_settings(
        recipe,
        path,
        cuda=hardware.device == "cuda",
        bf16=hardware.bf16,
        nodes=hardware.nodes,
        ranks=hardware.ranks_per_node,
    )
    ours[f"{MODEL}.enable_gradient_checkpointing"] = False  # it needs training mode, and so dropout; ours does not
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):  # verl would put the tokenizer's in their place
        ours[f"{MODEL}.override_config.{name}"] = getattr(model_config, name, None)
    own_forward = any(key.endswith(_OWN_FORWARD) and value for key, value in given.items())
    if recipe.share_prompts and can_share(model_config) and not own_forward:
        ours[f"{MODEL}.override_config.attn_implementation"] = IMPLEMENTATION
    context = getattr(model_config.get_text_config(), "max_position_embeddings", None)
    if context and (prompt := recipe.sampling.max_prompt_tokens):  # vLLM must have room for one reply this long
        ours[f"{ROLLOUT}.max_model_len"] = min(context, prompt + recipe.sampling.max_tokens)
    config = composed(ours, given)
    for key in given:
        check_read_by_workers(key)
    rollout = config.actor_rollout_ref.rollout
    if rollout.name not in ("vllm", "vllm" if hardware.device == "cuda" else OWN_SAMPLER):
        raise UsageError(f"the verl backend samples with vLLM, not {excerpt(rollout.name)}; remove {ROLLOUT}.name")
    spans = {
        f"{ROLLOUT}.tensor_model_parallel_size": rollout.tensor_model_parallel_size * rollout.data_parallel_size,
        **{key: value for key, value in given.items() if "ulysses" in key or key.endswith(".fsdp_size")},
    }
    for key, span in spans.items():
        if span != -1 and (span < 1 or hardware.ranks % span):
            raise UsageError(f"{key} ({span}) does not divide the {hardware.ranks} ranks; change it, or `gpus`")
    return config


def composed(ours: Mapping[str, Any], given: Mapping[str, Any]) -> DictConfig:
    """verl's defaults, under our settings, under the user's."""
    with initialize_config_module("verl.trainer.config", version_base=None):
        config = compose("ppo_trainer")
    given = {key: _checked(config, key, value) for key, value in given.items()}
    try:
        for key, value in (dict(ours) | given).items():
            OmegaConf.update(config, key, value, force_add=True)
        for part in (ACTOR, ROLLOUT):
            omega_conf_to_dataclass(OmegaConf.select(config, part))
        # As the vLLM server does. Building this one would load the tokenizer.
        OmegaConf.merge(OmegaConf.structured(HFModelConfig), OmegaConf.select(config, MODEL))
    except Exception as error:
        raise UsageError(f"verl refuses its settings ({describe(error.__cause__ or error)}); mend `verl`") from None
    return config


def _checked(defaults: DictConfig, key: str, value: Any) -> Any:
    """The value, if verl has such a setting and it is of the default's kind."""
    node = OmegaConf.to_container(defaults)
    for depth, name in enumerate(key.split(".")):
        if node is None:
            return value
        if not isinstance(node, dict):
            raise UsageError(f"verl has no setting {key}; leave out {name!r}")
        typed = [field.name for field in fields(get_class(node["_target_"]))] if "_target_" in node else []
        if name not in (known := [*node, *typed]) and (typed or depth < 2):
            raise UsageError(f"verl has no setting {key}; {suggest(name, known)}")
        node = node.get(name)
    if isinstance(node, float) and isinstance(value, str):  # YAML reads 1e-6 as text
        value = OmegaConf.from_dotlist([f"value={value}"]).value
    for kind, wanted in ((bool, "true or false"), (int | float, "a number"), (dict, "a group of settings")):
        if isinstance(node, kind) and value is not None and not isinstance(value, kind):
            raise UsageError(f"verl's {key} is {excerpt(value)}; it must be {wanted}")
    return value


def ray_options(config: DictConfig, variables: Mapping[str, str]) -> dict[str, Any]:
    """For `ray.init`: verl's usual environment for workers, then ours, then the user's options."""
    from verl.trainer.constants_ppo import PPO_RAY_RUNTIME_ENV

    given: Any = OmegaConf.to_container(config.ray_kwargs.ray_init, resolve=True)
    options = {key: value for key, value in given.items() if value is not None}
    runtime = options.setdefault("runtime_env", {})
    usual = {name: os.environ.get(name, value) for name, value in PPO_RAY_RUNTIME_ENV["env_vars"].items()}
    usual["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "false"  # or anyone who reaches vLLM's port could swap the adapters
    own = {name: str(value) for name, value in runtime.get("env_vars", {}).items()}
    runtime["env_vars"] = {**usual, **variables, **own}
    return options
