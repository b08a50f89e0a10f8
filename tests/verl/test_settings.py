"""Recipes against verl's real config schema."""

import re

import pytest
import torch
from transformers import AutoConfig
from verl.utils.config import validate_config

import rlhub
from helpers import ROOT, write
from rlhub import UsageError
from rlhub.recipes import load_recipe, packaged_recipes, parse_override
from rlhub_trainers.adapters.verl.settings import trainer_settings
from rlhub_trainers.backends.hardware import Hardware
from rlhub_trainers.backends.verl.config import backend_config, composed, ray_options
from rlhub_trainers.backends.verl.settings import layout
from rlhub_trainers.training import build_methods

SHIPPED = {name for env in rlhub.listing()["environments"] for name in packaged_recipes(env["name"])}


def on_gpus(recipe):
    hardware = Hardware("cuda", torch.bfloat16, None, *layout(recipe))
    return backend_config(recipe, hardware, str(recipe.model), AutoConfig.for_model("qwen2"))


def with_settings(*settings):
    return on_gpus(load_recipe("dataset", dict(map(parse_override, settings)), model="m", gpus=8))


def test_every_domain_plugin_has_a_paper_recipe():
    plugins = {name.partition("/")[0] for name in SHIPPED if name.endswith("/demo")}
    assert plugins and {f"{plugin}/paper" for plugin in plugins} <= SHIPPED


@pytest.mark.parametrize("name", [*sorted(name for name in SHIPPED if name.endswith("/paper")), "big.yaml"])
def test_gpu_recipes_compose(name):
    write("big.yaml", re.search(r"```yaml big.yaml\n(.*?)```", (ROOT / "docs/verl.md").read_text(), re.DOTALL)[1])
    recipe = load_recipe(name)
    build_methods(recipe)
    config = on_gpus(recipe)
    workers, sampling = config.actor_rollout_ref, recipe.sampling
    assert (recipe.backend, workers.rollout.name, workers.actor.strategy) == ("verl", "vllm", "fsdp2")
    assert workers.rollout.max_model_len == sampling.max_prompt_tokens + sampling.max_tokens
    assert config.trainer.n_gpus_per_node == workers.rollout.n_gpus_per_node == 8


def test_exported_settings_for_gpus_pass_verls_own_validation(tmp_path):
    recipe = load_recipe("dataset", {"methods.grpo.kl": 0.1}, gpus="2x4", ray_address="auto")
    ours = trainer_settings(recipe, "m", tmp_path, {"train": 100, "test": 10})
    config = composed({}, ours)
    validate_config(config, use_reference_policy=True, use_critic=False)
    assert (config.actor_rollout_ref.rollout.name, config.trainer.logger) == ("vllm", ["console"])


def test_lora_has_the_types_that_the_vllm_server_demands():
    model = with_settings("lora={rank: 4, alpha: 8.0, targets: [q_proj]}").actor_rollout_ref.model
    assert repr((model.lora_rank, model.lora_alpha, list(model.target_modules))) == "(4, 8, ['q_proj'])"


def test_settings_pass_through_in_any_spelling():
    config = with_settings(
        "verl.actor_rollout_ref.rollout.gpu_memory_utilization=3e-1",
        "verl.+rollout.enable_sleep_mode=false",
        "verl.rollout.engine_kwargs.vllm={swap_space: 4}",
        "verl.ray_kwargs.ray_init.runtime_env.env_vars.NCCL_DEBUG=INFO",
    )
    rollout = config.actor_rollout_ref.rollout
    assert (rollout.gpu_memory_utilization, rollout.enable_sleep_mode) == (0.3, False)
    assert rollout.engine_kwargs.vllm == {"swap_space": 4}
    assert ray_options(config, {"OURS": "1"})["runtime_env"]["env_vars"].items() >= {
        ("NCCL_DEBUG", "INFO"),
        ("OURS", "1"),
    }


@pytest.mark.parametrize(
    ("setting", "attention"),
    [
        ("verl.model.use_remove_padding=false", "rlhub_shared"),
        ("verl.model.use_fused_kernels=true", "sdpa"),
        ("verl.model.override_config.attn_implementation=flash_attention_2", "flash_attention_2"),
        ("share_prompts=false", "sdpa"),
    ],
)
def test_settings_of_verls_own_pass_select_it(setting, attention):
    assert with_settings(setting).actor_rollout_ref.model.override_config.attn_implementation == attention


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("verl.rolout.seed=1", "has no setting"),
        ("verl.actor.fsdp_config.param_ofload=true", "did you mean 'param_offload'"),
        ("verl.rollout.enforce_eager=maybe", "true or false"),
        ("verl.rollout.max_num_seqs=many", "a number"),
        ("verl.model.use_liger=null", "verl refuses"),
        ("verl.rollout.temperature=0.5", "set `sampling`"),
        ("verl.actor.optim.lr=0.1", "set `optimizer`"),
        ("verl.algorithm.adv_estimator=rloo", "set `methods`"),
        ("verl.trainer.save_freq=3", "only verl's own trainer"),
        ("verl.actor.fsdp_config.ulysses_sequence_parallel_size=2", "needs flash-attn"),
        ("verl.rollout.name=sglang", "samples with vLLM"),
        ("verl.rollout.tensor_model_parallel_size=3", "does not divide the 8 ranks"),
        ("verl.rollout.pipeline_model_parallel_size=2", "verl refuses"),
    ],
)
def test_a_setting_that_would_not_work_is_refused(setting, message):
    with pytest.raises(UsageError, match=message):
        with_settings(setting)
