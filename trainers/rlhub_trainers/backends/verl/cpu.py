"""Teaches verl to run on a CPU, over gloo. Importing this switches the process over."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed
from verl.plugin.platform import PlatformBase, PlatformRegistry, set_platform
from verl.workers.rollout.base import _ROLLOUT_REGISTRY
from verl.workers.rollout.replica import RolloutReplicaRegistry

from .settings import OWN_SAMPLER

_SAMPLER = "rlhub_trainers.backends.verl.cpu_sampler"


def _nothing(*_: Any, **__: Any) -> None:
    pass


_COUNTERS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
_DEVICE = SimpleNamespace(
    **dict.fromkeys(_COUNTERS, lambda *_: 0),
    **dict.fromkeys(("synchronize", "empty_cache", "reset_peak_memory_stats"), _nothing),
    is_available=lambda: False,
    current_device=lambda: "cpu",
    mem_get_info=lambda *_: (0, 0),
    get_device_name=lambda *_: "CPU",
    get_rng_state=torch.get_rng_state,
    set_rng_state=torch.set_rng_state,
)


@PlatformRegistry.register(platform="cpu")
class Cpu(PlatformBase):
    device_name = vendor_name = "cpu"
    synchronize = set_allocator_settings = empty_cache = profiler_start = profiler_stop = cudart = _nothing
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)

    @property
    def device_module(self) -> Any:
        return SimpleNamespace(**vars(_DEVICE), set_device=self.set_device)

    def set_device(self, device_index: int) -> None:
        """Joins the ranks' group before verl can ask for one that torch refuses: `cpu:gloo,cpu:gloo`."""
        from verl.workers.engine.fsdp import transformer_impl

        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")
        # Its reference model is offloaded to pinned memory, which needs an accelerator.
        transformer_impl.CPUOffloadPolicy = lambda pin_memory: torch.distributed.fsdp.CPUOffloadPolicy(False)

    def is_available(self) -> bool:
        return True

    def current_device(self) -> str:
        return "cpu"

    def device_count(self) -> int:
        return 1

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def ray_resource_name(self) -> str:
        return "GPU"  # verl's own trainer and its vLLM servers count in these; Ray can be told that it has some

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]

    def is_ipc_supported(self) -> bool:
        return False

    @contextmanager
    def nvtx_range(self, msg: str) -> Iterator[None]:
        yield


set_platform(Cpu())
RolloutReplicaRegistry.register(OWN_SAMPLER, partial(resolve_name, f"{_SAMPLER}:Replica"))
_ROLLOUT_REGISTRY[OWN_SAMPLER, "async"] = f"{_SAMPLER}.Sender"
