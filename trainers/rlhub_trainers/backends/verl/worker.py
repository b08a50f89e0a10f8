"""verl's worker for one rank, with our shard of the model inside."""

import socket
from typing import Any

import ray
import torch
from verl.single_controller.ray import RayWorkerGroup
from verl.utils import fsdp_utils
from verl.utils.device import get_device_name, get_platform, get_torch_device
from verl.workers.engine_workers import ActorRolloutRefWorker

from rlhub.settings import Recipe

from .calls import Watched
from .shard import Shard


class Worker(Watched, ActorRolloutRefWorker):
    def start(self, recipe: Recipe, source: str, dtype: torch.dtype) -> tuple[int, bool]:
        """Loads the model. Returns the rank's place among those that get different rows, and if it shares prompts."""
        if get_device_name() == "cpu":
            get_platform().set_device(0)
        torch.manual_seed(recipe.seed)  # for LoRA's first weights
        fsdp_utils.offload_fsdp2_model_to_cpu = _offload
        self.init_model()
        if hasattr(self.rollout, "zmq_handle"):
            job = ray.get_runtime_context().get_job_id()
            self.rollout.zmq_handle = self.rollout.zmq_handle.replace(job, unique_job_name(), 1)
        self.shard = Shard(recipe, self.actor.engine, source, dtype)
        return self.actor.engine.get_data_parallel_rank(), self.shard.shared

    def run(self, operation: str, *arguments: Any) -> Any:
        with self.shard.on_device(with_optimizer=operation in ("step", "save", "load")):
            return getattr(self.shard, operation)(*arguments)

    def swap_reference(self) -> None:
        """Wherever the weights are: the sampler may be awake, with no room on the GPU beside it."""
        self.shard.swap_reference()


class LocalGroup(RayWorkerGroup):
    def _get_master_addr_port(self, *_: Any, **__: Any) -> None:
        """verl would start a process for this, and import itself there."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._master_addr, self._master_port = map(str, free.getsockname())


def _offload(model: torch.nn.Module, empty_cache: bool = True) -> None:
    """verl's does not block, and FSDP pads an uneven shard on the host while it may still be arriving."""
    model.to("cpu")
    if empty_cache:
        get_torch_device().empty_cache()


def unique_job_name() -> str:
    """verl names its socket for weights after the job id, which two private Rays on one machine have in common."""
    return ray.get_runtime_context().namespace
