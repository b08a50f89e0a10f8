"""Finds the hardware for a run, and connects to Ray: a private one, or the cluster that the recipe names."""

import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray
import torch
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader
from ray.exceptions import AuthenticationError

from rlhub import UsageError
from rlhub.errors import describe
from rlhub.settings import Recipe

from ..hardware import Hardware, split_gpus
from ..local.loading import pick_device
from .head import Head
from .settings import layout


def survey(recipe: Recipe) -> Hardware:
    if recipe.device not in ("auto", "cpu", "cuda"):
        raise UsageError("on verl, device is cpu or cuda; choose among GPUs with CUDA_VISIBLE_DEVICES")
    if not recipe.ray_address:
        return _survey_here(recipe)
    with connected(recipe.ray_address, {}):
        return _survey_cluster(recipe)


def start_head(recipe: Recipe, hardware: Hardware, *, logical_gpus: bool) -> Head:
    variables = {}
    if hardware.device == "cuda":
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(split_gpus(recipe.reserve_gpus)[0][: hardware.ranks])
    return Head(hardware.ranks + 2, hardware.ranks * logical_gpus, variables)


@contextmanager
def connected(cluster: Head | str, options: Mapping[str, Any]) -> Iterator[None]:
    """To a private Ray, or to an address."""
    if ray.is_initialized():
        raise UsageError("this process is already connected to Ray; call ray.shutdown(), and set ray_address")
    with ExitStack() as stack:
        if isinstance(cluster, Head):
            address = cluster.address()
            # Or Ray would look for this machine's outward address.
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN_PATH=str(cluster.token)))
        elif (address := cluster) != "auto":
            _knock(address)
        AuthenticationTokenLoader.instance().reset_cache()
        stack.callback(ray.shutdown)
        try:
            ray.init(address, **{"logging_level": logging.ERROR, "log_to_driver": False, **options})
        except (ConnectionError, RuntimeError, ValueError, AuthenticationError) as error:
            raise UsageError(f"cannot join Ray at {address} ({describe(error)}); check ray_address") from None
        yield


def _knock(address: str) -> None:
    """Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit():
        raise UsageError(f"ray_address is {address!r}; run on a node of the cluster, and write HOST:PORT or auto")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, OverflowError) as error:
        raise UsageError(f"no Ray cluster answers at {address} ({describe(error)}); check ray_address") from None


def _survey_here(recipe: Recipe) -> Hardware:
    device, dtype = pick_device(recipe)
    free = len(split_gpus(recipe.reserve_gpus)[0])
    nodes, ranks = layout(recipe) or (1, free if device.type == "cuda" else 1)
    if nodes > 1:
        raise UsageError(f"gpus is {recipe.gpus}, which takes several nodes; start Ray on them, and set ray_address")
    if recipe.device != "cpu" and ranks > max(free, device.type == "cpu"):
        raise UsageError(
            f"the recipe asks for {ranks} GPUs, and this machine has {free} to train on; "
            "lower gpus, or set device=cpu to run that many ranks on the CPU"
        )
    return Hardware.here(device, dtype, ranks)


def _survey_cluster(recipe: Recipe) -> Hardware:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cuda = recipe.device == "cuda" or (recipe.device == "auto" and any(node.get("GPU") for node in nodes))
    kind = "GPU" if cuda else "CPU"
    counts = [int(node[kind]) for node in nodes if node.get(kind)]
    if cuda and recipe.reserve_gpus and not recipe.gpus:
        raise UsageError("with reserve_gpus on a cluster, say which GPUs train; set gpus, as in 2x8")
    wanted, ranks = layout(recipe) or ((len(counts), min(counts)) if cuda and counts else (1, 1))
    if recipe.device == "auto" and not cuda and wanted * ranks > 1:
        raise UsageError("the cluster has no GPUs; set device=cpu to run that many ranks on CPUs")
    needed = {"GPU": recipe.reserve_gpus, kind: wanted * ranks + recipe.reserve_gpus * cuda}
    free = ray.available_resources()
    for name, count in needed.items():
        if count > free.get(name, 0):
            raise UsageError(
                f"the run needs {count} {name}s, and the cluster has {free.get(name, 0):g} free; "
                "lower gpus or reserve_gpus, or add nodes"
            )
    if sum(count // ranks for count in counts) < wanted:
        raise UsageError(f"gpus is {recipe.gpus}, but the cluster's nodes have {counts} {kind}s; write NODESxN to fit")
    bf16 = recipe.precision == "bf16" or (recipe.precision == "auto" and cuda)
    return Hardware("cuda" if cuda else "cpu", torch.bfloat16 if bf16 else torch.float32, None, wanted, ranks)
