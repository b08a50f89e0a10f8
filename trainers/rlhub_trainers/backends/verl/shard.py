"""One rank's share of the model. verl's engine builds, shards, offloads and steps it; the passes over rows are ours."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import distribute_tensor
from torch.nn.utils.rnn import pad_sequence
from verl.utils.device import get_device_id
from verl.utils.tensordict_utils import get_tensordict

from rlhub import RunError
from rlhub.errors import describe
from rlhub.scoring.shipping import Sources, unpack
from rlhub.settings import Recipe

from ...losses import Tokens
from ...rows import Row
from ..learner import Learner, own_part
from ..local.attention import IMPLEMENTATION
from ..local.forward import as_forward
from ..local.loading import load_model, recompute_layers

_FILLER = [Row([0], [0])]
"""Every rank must take part in every pass, also when it has no rows left."""


class Shard(Learner):
    def __init__(self, recipe: Recipe, engine: Any, source: str, dtype: torch.dtype) -> None:
        super().__init__(recipe)
        self.engine, self.optimizer, self.dtype = engine, engine.optimizer, dtype
        self.device = torch.device(get_device_id())
        self.adapters = engine.module if recipe.lora else None
        self.model = engine.module.get_base_model() if recipe.lora else engine.module
        # verl leaves this in the config, from where it would reach the saved model.
        self.shared = vars(self.model.config).pop("attn_implementation", None) == IMPLEMENTATION
        if self.adapters:
            self.adapters.peft_config["default"].base_model_name_or_path = source
        if recipe.gradient_checkpointing:
            recompute_layers(self.model)

    @contextmanager
    def on_device(self, *, with_optimizer: bool) -> Iterator[None]:
        """Brings back whatever verl is set to offload."""
        with self.engine.train_mode(zero_grad_on_exit=False) if with_optimizer else self.engine.eval_mode():
            self.engine.module.eval()  # dropout would make the trainer's probabilities differ from the sampler's
            yield

    @torch.no_grad()
    def read(self, batches: Sequence[Sequence[Row]], reference: bool, entropy: bool) -> list[list[float]]:
        found = []
        with self._as_reference(reference):
            for rows in batches:
                values = self._stats(rows or _FILLER, entropy)[..., -1].tolist()
                found += [own[: len(row.targets)] for row, own in zip(rows, values, strict=False)]
            for module in self.engine.module.modules():
                if isinstance(module, FSDPModule):
                    module.reshard()  # without a backward pass, gathered weights may linger and go stale
        return found

    def forward_backward(
        self, batches: Sequence[Sequence[Row]], packed_loss: tuple[bytes, Sources], entropy: bool
    ) -> tuple[dict[str, float], str | None]:
        """The metrics, and the loss's error if it raised. The rank then goes on with zeros, so that none is stuck."""
        totals: Counter[str] = Counter()
        loss = failure = None
        for number, rows in enumerate(batches, 1):
            with self.engine._gradient_sync_context(is_last_micro_batch=number == len(batches)):
                stats = self._stats(rows or _FILLER, entropy)
                slope = torch.zeros_like(stats)
                try:
                    if rows and not failure:
                        loss = loss or unpack(*packed_loss)
                        leaf = stats.detach().requires_grad_()
                        value, metrics = loss(Tokens(rows, *leaf.unbind(-1)))
                        [slope] = torch.autograd.grad(value, leaf)
                        totals.update(metrics)
                except Exception as error:
                    failure = describe(error)
                stats.backward(slope * self.engine.get_data_parallel_size())  # FSDP averages over the ranks
        return dict(totals), failure

    def dot(self, first: str | None = None, second: str | None = None) -> float:
        """This rank's term of the sum. With an `fsdp_size` below the rank count, several ranks hold each shard."""
        mesh = self.engine.device_mesh
        return super().dot(first, second) * mesh["fsdp"].size() / mesh.size()

    def has_reference(self) -> bool:
        return bool(self.reference)

    def step(self, rate: float) -> float:
        self._gradient()
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        norm = self.engine.optimizer_step()
        self.clear_gradient()
        return norm

    def swap_reference(self) -> None:
        """By copying, since FSDP keeps views of its shards."""
        for name, value in self.trained.items():
            shard, waiting = own_part(value), own_part(self.reference[name])
            held = shard.clone()
            shard.copy_(waiting)
            waiting.copy_(held)

    def save(self, folder: Path) -> None:
        _require_shared(folder)
        self._save_state(folder)
        self._write_model(folder / "model")

    def export(self, folder: Path) -> None:
        _require_shared(folder)
        if not self.adapters:
            self._write_model(folder)
            return
        with TemporaryDirectory() as adapters:
            self._write_model(Path(adapters))
            if self.engine.rank == 0:
                load_model(adapters, torch.float32, False, merge=True)[0].save_pretrained(folder)

    def _write_model(self, folder: Path) -> None:
        """Gathers one weight at a time, onto the first rank's host."""
        whole = {}
        for name, value in self.engine.module.named_parameters():
            if value.requires_grad or not self.adapters:
                gathered = value.detach().to(self.device).full_tensor()
                if self.engine.rank == 0:
                    whole[name] = gathered.cpu()
        if self.engine.rank != 0:
            return
        if self.adapters:
            self.adapters.save_pretrained(folder, state_dict=whole, save_embedding_layers=False)
            self.engine.model_config.tokenizer.save_pretrained(folder)
        else:
            stored = self.model.state_dict()
            whole |= {name: value.cpu() for name, value in self.model.named_buffers() if name in stored}
            self.model.save_pretrained(folder, state_dict=whole)

    def _load_weights(self, folder: Path) -> None:
        saved = self._saved_weights(folder) if self.engine.rank == 0 else {}
        trained: dict[str, Any] = self.trained
        for name, value in trained.items():
            whole = (saved[name] if saved else torch.empty(value.shape)).to(self.device, value.dtype)
            own_part(value).copy_(distribute_tensor(whole, value.device_mesh, value.placements).to_local())

    def _set_aside(self, value: Tensor) -> Tensor:
        return value.detach().to("cpu", copy=True)

    def _stats(self, rows: Sequence[Row], entropy: bool) -> Tensor:
        if not self.shared:
            return self._stats_by_verl(rows, entropy)
        ours = super()._stats
        with self._autocast():
            # On a GPU, FSDP before torch 2.13 fails on a call without arguments.
            return as_forward(self.engine.module, lambda _: ours(rows, entropy), torch.empty(0))

    def _stats_by_verl(self, rows: Sequence[Row], entropy: bool) -> Tensor:
        """Through verl's own pass, with the packing, kernels and sequence parallelism that it is set to."""
        ids = [torch.tensor([*row.context, *row.targets]) for row in rows]
        columns = {"input_ids": ids, "position_ids": [torch.arange(len(own)) for own in ids]}
        options = {
            name: getattr(self.engine.model_config, name) for name in ("use_remove_padding", "use_fused_kernels")
        }
        batch = get_tensordict(
            {name: torch.nested.as_nested_tensor(own, layout=torch.jagged) for name, own in columns.items()},
            {"temperature": self.recipe.sampling.temperature or 1.0, "calculate_entropy": entropy, **options},
        )
        outputs = {}

        def keep(model_output: dict[str, Tensor], **_: Any) -> tuple[Tensor, dict[str, float]]:
            outputs.update(model_output)
            return torch.zeros(()), {}

        self.engine.forward_step(batch, keep, forward_only=False)
        stats = torch.stack([outputs[name].values().float() for name in ("log_probs", "entropy")[: 1 + entropy]], -1)
        by_row = zip(rows, stats.split([len(own) for own in ids]), strict=True)
        # Entry t scores token t + 1.
        return pad_sequence([own[len(row.context) - 1 : -1] for row, own in by_row], batch_first=True)


def _require_shared(folder: Path) -> None:
    if not folder.is_dir():
        raise RunError(f"a node cannot see {folder.parent}; put --out on a file system that all nodes share")
