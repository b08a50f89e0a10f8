"""From a step's rows to new weights."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rlhub import RunError
from rlhub.hashing import seed_of
from rlhub.settings import Optimizer
from rlhub.tally import mean

from .losses import Loss, normalise
from .rows import Row
from .run import Run
from .stages import Stages, Step


def scheduled_rate(optimizer: Optimizer, step: int, steps: int) -> float:
    """The rate of a step, counted from 1. No step is wasted at a rate of zero."""
    if step <= optimizer.warmup_steps:
        return optimizer.lr * step / optimizer.warmup_steps
    done = (step - optimizer.warmup_steps - 1) / (steps - optimizer.warmup_steps)
    factors = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return optimizer.lr * factors[optimizer.schedule]


def update(run: Run, stages: Stages, loss: Loss, rows: list[Row]) -> dict[str, float]:
    """Takes the optimizer steps of one batch, and returns their mean metrics."""
    recipe, backend = run.recipe, run.backend
    useful = [row for row in rows if loss.applies_to(row)]
    if recipe.minibatches * recipe.epochs > 1:  # with one step, the training pass is its own anchor
        _fill(useful, "anchor", backend.logprobs(useful))
    _fill_reference(run, loss, useful)
    history = defaultdict(list)
    for epoch in range(recipe.epochs):
        for minibatch in _minibatches(rows, recipe.minibatches, seed_of(recipe.seed, run.step, epoch)):
            normalise(minibatch, recipe.loss_average)
            stages.hook.reweight(run=run, rows=minibatch)
            minibatch = [row for row in minibatch if loss.applies_to(row)]
            _fill_reference(run, loss, minibatch)  # for the rows that were edited
            metrics = backend.forward_backward(minibatch, loss)
            step = Step(scheduled_rate(recipe.optimizer, run.step, recipe.steps))
            stages.hook.before_step(run=run, step=step)
            if step.skip:
                backend.clear_gradient()
            else:
                metrics |= take_step(run, step.rate)
            gap, tokens = metrics.pop("gap_sum", 0.0), metrics.pop("gap_tokens", 0)
            for name, value in (metrics | ({"sampler_gap": gap / tokens} if tokens else {})).items():
                history[name].append(value)
    return {name: mean(values) for name, values in history.items()}


def take_step(run: Run, rate: float) -> dict[str, float]:
    norm = run.backend.step(rate)
    if not math.isfinite(norm):
        raise RunError("the gradient is not finite, so it was not applied; check the reward's scale and optimizer.lr")
    run.updates += 1
    return {"lr": rate, "grad_norm": norm}


def _fill_reference(run: Run, loss: Loss, rows: Sequence[Row]) -> None:
    kinds = {term.kind for term in loss.terms if term.needs_reference}
    if lacking := [row for row in rows if row.kind in kinds and "reference" not in row.columns]:
        _fill(lacking, "reference", run.backend.logprobs(lacking, reference=True))


def _fill(rows: Sequence[Row], column: str, values: Sequence[Sequence[float]]) -> None:
    for row, own in zip(rows, values, strict=True):
        row.columns[column] = own


def _minibatches(rows: Sequence[Row], count: int, seed: int) -> list[list[Row]]:
    """Whole groups, dealt at random. The rows are copies, so that one pass's reweighting does not reach the next."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.group].append(replace(row, columns=dict(row.columns)))
    dealt = random.Random(seed).sample(list(groups.values()), len(groups))
    return [[row for group in dealt[start::count] for row in group] for start in range(min(count, len(dealt)))]
