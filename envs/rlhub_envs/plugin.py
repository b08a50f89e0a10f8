"""Registers the built-in environment and rewards, just as any plugin would."""

from rlhub import Lazy, hookimpl


@hookimpl
def rlhub_environments() -> dict[str, Lazy]:
    return {"dataset": Lazy("rlhub_envs.dataset:Dataset", "Any table with a prompt column.")}


@hookimpl
def rlhub_rewards() -> dict[str, Lazy]:
    return {
        "exact": Lazy("rlhub_envs.rewards:Exact", "The answer is the text in the answer column."),
        "numeric": Lazy("rlhub_envs.rewards:Numeric", "The answer is the number in the answer column."),
        "regex": Lazy("rlhub_envs.rewards:Regex", "The whole answer matches a pattern."),
        "json": Lazy("rlhub_envs.rewards:Json", "The answer is the JSON value in the answer column."),
    }
