"""Registers GRPO and the commands, just as any plugin would."""

from rlhub import Lazy, hookimpl


@hookimpl
def rlhub_methods() -> dict[str, Lazy]:
    return {"grpo": Lazy("rlhub_trainers.grpo:Grpo", "Group-relative advantages and the clipped policy gradient.")}


@hookimpl
def rlhub_commands() -> dict[str, Lazy]:
    return {
        "train": Lazy("rlhub_trainers.command:train", "Train a model on an environment or from a recipe."),
        "export": Lazy("rlhub_trainers.command:export", "Write data and settings for verl's own trainer."),
    }
