"""A step's figures, for the log and for the progress line."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rlhub import Environment, Group
from rlhub.tally import Tally, mean

from .rows import Advantage, is_flat


def step_metrics(
    groups: Sequence[Group], advantages: Sequence[Sequence[Advantage]], environments: Mapping[str, Environment]
) -> dict[str, Any]:
    """Reward and success count only unaided samples. Failures and lengths count all."""
    tallies: dict[str, Tally] = {}
    for group in groups:
        if not group.aided:
            tallies.setdefault(group.task.env, Tally()).add(group, environments[group.task.env])
    figures = {name: tally.summary() for name, tally in tallies.items()}
    turns = [turn for group in groups for episode in group.episodes for turn in episode.turns]
    entropies = [turn.entropy for turn in turns if turn.entropy is not None]

    def overall(key: str) -> float | None:
        known = [(own[key], own["tasks"]) for own in figures.values() if own[key] is not None]
        return sum(value * tasks for value, tasks in known) / sum(tasks for _, tasks in known) if known else None

    kept = ("tasks", "mean", "success", "invalid_share", "parts", "measures")
    return {
        "reward": overall("mean"),
        "success": overall("success"),
        "invalid_share": overall("invalid_share"),
        "flat_share": mean([is_flat(own) for own in advantages]) if groups else None,
        "failed": sum(score.status == "failed" for group in groups for score in group.scores),
        "too_long": sum(group.too_long for group in groups),
        "cut": sum(turn.finish == "length" for turn in turns),
        "reply_tokens": mean([len(turn.reply_ids or ()) for turn in turns]) if turns else None,
        "entropy": mean(entropies) if entropies else None,
        "environments": {name: {key: own[key] for key in kept} for name, own in figures.items()},
    }


def advice_on_no_signal(groups: Sequence[Group], advantages: Sequence[Sequence[Advantage]]) -> str | None:
    scores = [score for group in groups for score in group.scores]
    if not scores or not all(map(is_flat, advantages)):
        return None
    causes = Counter(score.feedback for score in scores if score.status == "invalid")
    why = "no reply beat another"
    if causes.total() == len(scores):
        why = f"every reply was invalid ({causes.most_common(1)[0][0]})"
    return f"warning: no signal, as {why}. If that goes on, try sampling.prefill, a warm start or a larger group_size"


def step_line(metrics: Mapping[str, Any]) -> str:
    styles = {"reward": ".3f", "success": ".0%", "invalid_share": ".0%", "flat_share": ".0%", "entropy": ".2f"}
    shown = [
        f"{key.removesuffix('_share')} {metrics[key]:{style}}"
        for key, style in styles.items()
        if metrics[key] is not None
    ]
    shown += [f"{key.replace('_', ' ')} {metrics[key]}" for key in ("failed", "too_long", "cut") if metrics[key]]
    return "  ".join([*shown, f"{metrics['seconds']:.1f}s"])


def held_out_line(result: Mapping[str, Any]) -> str:
    def brief(figures: Mapping[str, Any]) -> str:
        reward = "none" if figures["mean"] is None else f"{figures['mean']:.3f}"
        return f"reward {reward}" + ("" if figures["success"] is None else f", success {figures['success']:.1%}")

    baselines = "; ".join(f"{name}: {brief(figures)}" for name, figures in result["baselines"].items())
    return f"{brief(result['model'])} (baseline {baselines})"
