"""A recipe as settings for verl's own trainer."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlhub import UsageError
from rlhub.evaluation import evaluation_sampling
from rlhub.scoring.workers import usable_cores
from rlhub.settings import Recipe

from ...backends.verl.settings import (
    ACTOR,
    CPU_VARIABLES,
    QUIET_VARIABLES,
    ROLLOUT,
    engine_settings,
    layout,
)
from ...grpo import Grpo

AGENT = "rlhub_trainers.adapters.verl.agent"
DEFAULT_PROMPT_TOKENS = 4096


def refuse_what_verl_lacks(recipe: Recipe, *, single_turn: bool) -> None:
    """It takes each turn for a sequence of its own."""
    by_sequence = recipe.methods.get("grpo", {}).get("ratio") == "sequence"
    methods = [name for name in recipe.methods if name != "grpo"]
    lacking = {
        f"the method {methods[:1] and methods[0]}": (methods, "--set methods=[grpo]"),
        "a warm start": (recipe.warm_start.steps, "--set warm_start.steps=0"),
        "refilling": (recipe.refill, "--set refill=0"),
        "a linear schedule": (recipe.optimizer.schedule == "linear", "--set optimizer.schedule=cosine"),
        "uneven minibatches": (recipe.tasks_per_step % recipe.minibatches, "--set minibatches=1"),
        "a reserved GPU": (recipe.reserve_gpus, "--set reserve_gpus=0"),
        "an average over episodes of several turns": (
            recipe.loss_average == "episode" and not single_turn,
            "--set loss_average=token",
        ),
        "a ratio over several turns": (by_sequence and not single_turn, "--set methods.grpo.ratio=token"),
    }
    for what, (used, cure) in lacking.items():
        if used:
            raise UsageError(f"verl's own trainer has no place for {what}; use `train --backend verl`, or add {cure}")


def trainer_settings(recipe: Recipe, model: str, folder: Path, tasks: dict[str, int]) -> dict[str, Any]:
    """Under dotted names. `tasks` has the size of each split."""
    grpo = Grpo.from_options(recipe.methods.get("grpo", {}), "method grpo")
    gpus = _gpus_here()
    nodes, ranks = layout(recipe) or (1, max(1, gpus * (recipe.device != "cpu")))
    cuda = recipe.device != "cpu" and (recipe.device != "auto" or bool(gpus or recipe.gpus or recipe.ray_address))
    bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and cuda)
    prompt = recipe.sampling.max_prompt_tokens or DEFAULT_PROMPT_TOKENS
    evaluation = evaluation_sampling(recipe)
    whole_model = [] if recipe.lora else ["hf_model"]  # under LoRA's names, it would load as a random model
    settings = engine_settings(recipe, model, cuda=cuda, bf16=bf16, nodes=nodes, ranks=ranks) | {
        "data.train_files": str(folder / "train.parquet"),
        "data.val_files": str(folder / ("test.parquet" if tasks["test"] else "train.parquet")),
        "data.train_batch_size": recipe.tasks_per_step,
        "data.max_prompt_length": prompt,
        "data.seed": recipe.seed,
        "data.dataloader_num_workers": 0,
        "algorithm.adv_estimator": "grpo",
        "algorithm.norm_adv_by_std_in_grpo": grpo.advantage == "std",
        "algorithm.rollout_correction.rollout_is": "token",
        "algorithm.rollout_correction.rollout_is_threshold": grpo.max_correction,
        f"{ACTOR}.ppo_mini_batch_size": recipe.tasks_per_step // recipe.minibatches,
        f"{ACTOR}.ppo_epochs": recipe.epochs,
        f"{ACTOR}.ppo_max_token_len_per_gpu": max(recipe.micro_batch_tokens, prompt + recipe.sampling.max_tokens),
        f"{ACTOR}.clip_ratio_low": grpo.clip,
        f"{ACTOR}.clip_ratio_high": grpo.clip_high or grpo.clip,
        f"{ACTOR}.policy_loss.loss_mode": "gspo" if grpo.ratio == "sequence" else "vanilla",
        f"{ACTOR}.loss_agg_mode": "token-mean" if recipe.loss_average == "token" else "seq-mean-token-mean",
        f"{ACTOR}.entropy_coeff": grpo.entropy,
        f"{ACTOR}.use_kl_loss": bool(grpo.kl),
        f"{ACTOR}.kl_loss_coef": grpo.kl,
        f"{ACTOR}.optim.lr_warmup_steps": recipe.optimizer.warmup_steps,
        f"{ACTOR}.optim.lr_scheduler_type": recipe.optimizer.schedule,
        f"{ACTOR}.checkpoint.save_contents": ["model", "optimizer", "extra", *whole_model],
        f"{ACTOR}.checkpoint.load_contents": ["model", "optimizer", "extra"],
        "actor_rollout_ref.ref.fsdp_config.use_torch_compile": False,
        "actor_rollout_ref.ref.fsdp_config.mixed_precision.param_dtype": "bf16" if bf16 else "fp32",
        f"{ROLLOUT}.n": recipe.group_size,
        f"{ROLLOUT}.val_kwargs.n": recipe.eval.samples,
        f"{ROLLOUT}.val_kwargs.temperature": evaluation.temperature,
        f"{ROLLOUT}.val_kwargs.top_p": evaluation.top_p,
        f"{ROLLOUT}.agent.num_workers": min(nodes * ranks, recipe.tasks_per_step),
        f"{ROLLOUT}.agent.agent_loop_config_path": str(folder / "agent.yaml"),
        f"{ROLLOUT}.agent.agent_loop_manager_class": f"{AGENT}.Manager",
        "reward.num_workers": 0,  # the agent scores
        "transfer_queue.backend.SimpleStorage.num_data_storage_units": min(nodes * ranks, 8),
        "trainer.logger": ["console"],  # verl's default uploads to wandb
        "trainer.total_training_steps": recipe.steps,
        "trainer.total_epochs": recipe.steps,
        "trainer.val_before_train": bool(tasks["test"]),
        "trainer.test_freq": (recipe.eval.every or recipe.steps) if tasks["test"] else -1,
        "trainer.save_freq": recipe.checkpoint_every or recipe.steps,
        "trainer.max_actor_ckpt_to_keep": 2,
        "trainer.default_local_dir": str(folder / "checkpoints"),
        "ray_kwargs.ray_init.address": recipe.ray_address or "local",
    }
    if cuda and recipe.sampling.max_prompt_tokens:
        settings[f"{ROLLOUT}.max_model_len"] = prompt + recipe.sampling.max_tokens
    if not recipe.ray_address:
        settings["ray_kwargs.ray_init.include_dashboard"] = False
        settings["ray_kwargs.ray_init.num_cpus"] = max(usable_cores(), 4 * ranks + 8)  # verl books more than it uses
        if not cuda:
            settings["ray_kwargs.ray_init.num_gpus"] = ranks
    return settings | {
        f"ray_kwargs.ray_init.runtime_env.env_vars.{name}": value
        for name, value in variables(recipe, cuda=cuda, ranks=ranks).items()
    }


def variables(recipe: Recipe, *, cuda: bool, ranks: int) -> dict[str, str]:
    """For every process of the run."""
    quiet = QUIET_VARIABLES | {"HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    if cuda:
        return quiet
    threads = recipe.threads or max(1, usable_cores() // ranks)
    # With the second, verl tells our platform when a worker starts.
    return quiet | CPU_VARIABLES | {"OMP_NUM_THREADS": str(threads), "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


def _gpus_here() -> int:
    if not find_spec("torch"):
        return 0
    import torch

    return torch.cuda.device_count()
