"""`rlhub train --check`: is this recipe sound on this hardware?"""

import random
import shutil
import time
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rlhub import RunError, UsageError
from rlhub.concurrency import run_sync
from rlhub.progress import say
from rlhub.recipes import load_recipe
from rlhub.tally import mean

from .rows import SUPERVISED, Row, policy_rows
from .training import Training

if TYPE_CHECKING:
    from .backends import Backend

Finding = dict[str, Any]

_TOLERANCE = {"float32": 1e-3, "bfloat16": 0.1}
"""For the mean gap between two log-probabilities of the same token. In bf16, rounding alone can reach 0.05."""
_CLEAR_SHIFT = 0.5
_RATES = [1e-5 * 2**n for n in range(16)]


def check(
    env: Any, *, out: str | Path | None = None, overrides: Mapping[str, Any] | None = None, **keys: Any
) -> list[Finding]:
    """Takes the arguments of `train`, and leaves nothing behind. A finding has `check`, `status` and `detail`."""
    recipe = load_recipe(env, overrides, **keys)
    recipe.steps, recipe.eval.limit, recipe.checkpoint_every = 2, 0, None
    recipe.warm_start.steps = min(recipe.warm_start.steps, 1)
    target = Path(out or "runs").expanduser().resolve()
    beside = next(folder for folder in (target, *target.parents) if folder.is_dir())
    with Training(recipe) as training:
        findings = _estimates(training, beside)
        for finding in findings:  # now, in case the model does not load
            say(f"{finding['check']}: {finding['detail']}")
        try:
            scratch = TemporaryDirectory(prefix=".rlhub-check-", dir=beside)
        except OSError as error:
            raise UsageError(f"cannot write to {beside} ({error.strerror}); choose another --out") from None
        with scratch as path, training.folder(path) as folder:

            async def trial() -> list[Finding]:
                loop = await training.start(folder)
                started = time.monotonic()
                await loop.train()
                steps = _finding("two steps", True, f"{time.monotonic() - started:.1f} s, with a checkpoint")
                return [steps, *await _probes(training, loop.checkpoints.folder / str(loop.checkpoints.last()))]

            return findings + run_sync(trial())


def _estimates(training: Training, folder: Path) -> list[Finding]:
    from .estimate import estimate

    recipe = training.run.recipe
    hardware = training.backend.survey(recipe)
    tasks = [*chain.from_iterable(islice(own, 100) for own in training.mix.train.values())]
    need = estimate(recipe, hardware, tasks, reference=training.stages.needs_reference())
    memory = (
        f"about {_size(need.memory)} a rank, of {_size(hardware.memory) if hardware.memory else 'an unknown amount'}: "
        f"{_size(need.state)} for {need.parameters:,} parameters and their training state, "
        f"then {_size(need.update)} to update or {_size(need.sampling)} to sample"
    )
    free = shutil.disk_usage(folder).free
    return [
        # Only an estimate, which knows nothing of offloading; the two steps are the test.
        _finding("memory", need.memory <= (hardware.memory or need.memory), memory, otherwise="warning"),
        _finding("disk", need.disk <= free, f"up to {_size(need.disk)}, of {_size(free)} free in {folder}"),
    ]


async def _probes(training: Training, checkpoint: Path) -> list[Finding]:
    """Two steps at a recipe's rate move the weights too little to show a stale sampler, so these move them far."""
    run, backend = training.run, training.run.backend
    tolerance = _TOLERANCE[str(backend.hardware.dtype).removeprefix("torch.")]
    tasks = await training.mix.draw(max(2, backend.hardware.ranks))

    async def sampled() -> tuple[list[Row], float]:
        """Fresh replies, and the gap between the sampler's and the trainer's view of them."""
        groups = await run.sample(tasks, 4, run.policy(top_p=1.0))
        if not (rows := policy_rows(groups, [[0.0] * len(group.episodes) for group in groups])):
            raise RunError("no reply could be sampled and scored for the check; see the warnings above")
        return rows, _gap(await run.compute(backend.logprobs, rows), [row.column("sampler") for row in rows])

    def within(name: str, gap: float, text: str) -> Finding:
        return _finding(name, gap <= tolerance, f"{text} {gap:.2g} a token; the limit is {tolerance:g}")

    rows, agreement = await sampled()
    saved = await run.compute(backend.logprobs, rows)
    steps, moved = await run.compute(_move_far, backend, rows, saved, None)
    _, synced = await sampled()
    await run.compute(backend.load, checkpoint)
    loaded = _gap(await run.compute(backend.logprobs, rows), saved)
    _, resynced = await sampled()
    _, again = await run.compute(_move_far, backend, rows, saved, steps)
    shift = _gap(moved, saved)
    return [
        within("agreement", agreement, "the sampler's and the trainer's log-probabilities differ by"),
        within("weight sync", max(synced, resynced), f"after a shift of {shift:.2g}, and after a load, they differ by")
        if shift >= _CLEAR_SHIFT
        else _finding("weight sync", False, f"{steps} steps at rising rates moved the model by only {shift:.2g}"),
        within("save and load", max(loaded, _gap(again, moved)), "a loaded model, and steps from it, differ by"),
    ]


def _move_far(
    backend: "Backend", rows: Sequence[Row], start: list[list[float]], steps: int | None
) -> tuple[int, list[list[float]]]:
    """Teaches nonsense at rising rates, for `steps` or until the rows' log-probabilities have clearly moved."""
    from .losses import SUPERVISED_TERM, Loss, normalise

    rng = random.Random(0)
    lesson = [Row(row.context, rng.choices(row.context, k=8), SUPERVISED, n) for n, row in enumerate(rows)]
    lesson = [row.cut(len(original.targets)) for row, original in zip(lesson, rows, strict=True)]
    normalise(lesson, "token")
    for taken, rate in enumerate(_RATES, 1):
        backend.forward_backward(lesson, Loss([SUPERVISED_TERM]))
        backend.step(rate)
        now = backend.logprobs(rows)
        if taken == steps or (not steps and _gap(now, start) >= _CLEAR_SHIFT):
            break
    return taken, now


def _gap(first: Sequence[Sequence[float]], second: Sequence[Sequence[float]]) -> float:
    return mean([abs(a - b) for a, b in zip(chain(*first), chain(*second), strict=True)])


def _finding(name: str, passed: bool, detail: str, otherwise: str = "failed") -> Finding:
    return {"check": name, "status": "ok" if passed else otherwise, "detail": detail}


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"
