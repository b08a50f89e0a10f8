"""The backend on verl's Ray workers: FSDP2 for training, and vLLM or, on a CPU, our own sampler."""

import os

# Read when Ray is imported. Left to itself, Ray would start a cluster, without our precautions, on any late call.
os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
