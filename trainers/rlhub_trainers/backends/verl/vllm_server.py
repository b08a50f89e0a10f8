"""verl's vLLM server, taking requests in batches."""

import os
from typing import Any

import ray
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from .sampling import GeneratesMany
from .worker import unique_job_name


class Server(GeneratesMany, vLLMHttpServer):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        os.environ["VERL_RAY_JOB_ID"] = unique_job_name()


class Replica(vLLMReplica):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.server_class = ray.remote(Server)
