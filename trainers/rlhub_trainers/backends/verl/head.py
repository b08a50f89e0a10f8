"""A private Ray on this machine. It contacts nothing, and it ends when the process that started it does."""

import ctypes
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rlhub import RunError

LOOPBACK_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes Ray use 127.0.0.1
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_HOST_IP": "127.0.0.1",
}
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"
"""Unless its home folder has this file, Ray asks the clouds' metadata addresses where it runs."""

_PR_SET_CHILD_SUBREAPER = 36
_BOOT = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve(*sys.argv[1:4])"


class Head:
    """Ray runs under a process of its own, so that its HOME is private and a signal to the run does not reach it."""

    def __init__(self, cpus: int, gpus: int, variables: Mapping[str, str]) -> None:
        # Not TMPDIR, which may be too long for the path of a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="rlhub-ray-", dir=os.environ.get("RAY_TMPDIR", "/tmp")))
        (self.folder / BOOTSTRAP_FILE).write_text("{}")
        self.token = self.folder / "token"
        """Only who can read this can run code through Ray."""
        self.token.write_text(secrets.token_hex(32))
        private = {
            "RAY_AUTH_TOKEN_PATH": str(self.token),
            "HOME": str(self.folder),
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", os.path.expanduser("~/.local")),
            "RES_OPTIONS": "attempts:0",  # torch looks up the names of its peers' addresses
            "HF_HUB_OFFLINE": "1",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }
        with (self.folder / "head.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(self.folder), str(cpus), str(gpus), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **LOOPBACK_VARIABLES, **private, **variables},
                start_new_session=True,
            )

    def address(self) -> str:
        """Waits until Ray is up."""
        assert self._process.stdout
        if not (address := self._process.stdout.readline().decode().strip()):
            lines = (self.folder / "head.log").read_text(errors="replace").strip().splitlines()
            raise RunError(f"Ray did not start: {lines[-1] if lines else 'it was killed'}")
        return address

    def close(self, *, keep_logs: bool = False) -> None:
        if self._process.returncode is None:
            self._process.communicate(b"keep\n" if keep_logs else b"\n")


def serve(folder: str, cpus: str, gpus: str) -> None:
    """The program of that process. Standard input closes when its parent dies, however that happens."""
    import psutil
    import ray

    if sys.platform == "linux":  # a dead worker's children, such as vLLM's engine, become ours
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    answer = os.dup(1)
    os.dup2(2, 1)
    keep_logs = False
    try:
        started = ray.init("local", num_cpus=int(cpus), num_gpus=int(gpus), include_dashboard=False, _temp_dir=folder)
        os.write(answer, f"{started.address_info['gcs_address']}\n".encode())
        keep_logs = sys.stdin.readline().strip() == "keep"
    except Exception as error:
        with suppress(OSError):
            print(error, file=sys.stderr, flush=True)
            os.write(answer, b"\n")
            sys.stdin.readline()
    finally:
        while children := psutil.Process().children(recursive=True):
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            psutil.wait_procs(children, timeout=1)
        if not keep_logs:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)
