"""Scoring processes on a Ray cluster's nodes. The queue stays with the run, and each deadline with its process."""

import os
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlhub import RunError
from rlhub.progress import say
from rlhub.scoring.process import HostLost, Outcome, Process
from rlhub.scoring.workers import MAX_DEFAULT_WORKERS, Workers

_MAX_PROCESSES = 1024


def spread(workers: Workers, each: int | None, reserved_gpus: int) -> None:
    """Over the reserved GPUs if there are any, and else over all nodes. `each` is the processes on one of them."""
    start = ray.remote(_Host).options
    common = {"num_cpus": 0, "max_concurrency": _MAX_PROCESSES}
    if reserved_gpus:
        slots = [[start(num_gpus=1, **common).remote(os.getcwd())] * (each or 1) for _ in range(reserved_gpus)]
    else:
        slots = [
            [start(scheduling_strategy=_on(node), **common).remote(os.getcwd())]
            * (each or min(int(node["Resources"].get("CPU", 1)) or 1, MAX_DEFAULT_WORKERS))
            for node in ray.nodes()
            if node["Alive"]
        ]
    # In turns, since workers start one by one as they are needed.
    hosts = [own[place] for place in range(max(map(len, slots))) for own in slots if place < len(own)]

    def process(slot: int) -> _Remote:
        if not hosts:
            raise RunError("every node that ran rewards is gone; see Ray's logs")
        return _Remote(hosts, slot)

    workers.relocate(len(hosts), process)


def _on(node: dict[str, Any]) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)


class _Host:
    def __init__(self, folder: str) -> None:
        with suppress(OSError):  # where the nodes share it, a reward's relative paths work as they do at home
            os.chdir(folder)
        self.processes: dict[int, Process] = {}

    def exchange(self, slot: int, fresh: bool, *request: Any) -> tuple[list[Outcome] | None, bool]:
        """The outcomes, and whether the process lives. None if it died while it was idle."""
        if fresh:
            if slot in self.processes:
                self.processes[slot].close()
            self.processes[slot] = Process()
        process = self.processes[slot]
        return process.exchange(*request) if fresh or process.alive else None, process.alive


class _Remote:
    def __init__(self, hosts: list[Any], slot: int) -> None:
        self.hosts, self.host, self.slot = hosts, hosts[slot % len(hosts)], slot
        self.loaded: dict[int, Any] = {}
        self.alive = True

    def exchange(self, key: int | None, calls: list[bytes], timeout: float) -> list[Outcome]:
        try:
            call = self.host.exchange.remote(self.slot, not self.loaded, key, calls, timeout)
            while self.alive and not ray.wait([call], timeout=0.2)[0]:
                pass
            outcomes, self.alive = ray.get(call) if self.alive else (None, False)
        except RayError as error:
            if isinstance(error, ray.exceptions.RayTaskError):
                raise RunError(f"a node could not run a reward ({error.cause!r})") from error
            outcomes, self.alive = None, False
            if self.host in self.hosts:
                self.hosts[:] = [host for host in self.hosts if host is not self.host]
                say("a node that ran rewards is gone; its calls run again on the others")
        if outcomes is None:
            raise HostLost
        return outcomes

    def kill(self) -> None:
        """The process itself ends when its slot is used again, or with its host when the run does."""
        self.alive = False

    close = kill
