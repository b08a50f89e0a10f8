"""The commands that start Python in Docker and in bubblewrap."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from typing import IO, Any

from rlhub.hashing import digest
from rlhub.progress import say

from .runtime import LEFT_OUT, LIBRARIES, PYTHON, STANDARD_LIBRARY, python_files, write_archive

Launch = tuple[list[str], dict[str, Any]]
"""A command that takes Python's arguments, and what the server inside must do for itself."""

VARIABLES = {"HOME": "/tmp", "PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1", "OMP_NUM_THREADS": "1"}
PUBLIC_IMAGE = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim"
LABEL = "rlhub.sandbox"

_OWN_PYTHON = {"PATH": os.path.dirname(PYTHON), "LD_LIBRARY_PATH": LIBRARIES}
_NOBODY = 65534
_ANSWER_SECONDS = 30
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "no", "all") for case in (str.lower, str.upper)]


class Unavailable(Exception):
    pass


def docker(image: str | None, memory: int, processes: int) -> Launch:
    if not shutil.which("docker"):
        raise Unavailable("it is not installed")
    options = [
        *("--interactive", "--rm", "--init=false", "--no-healthcheck", "--log-driver=none", f"--label={LABEL}"),
        *("--network=none", "--hostname=sandbox", "--dns=127.0.0.1", "--dns-search=."),
        *("--read-only", "--tmpfs=/tmp:mode=1777", "--workdir=/tmp", "--entrypoint=python3"),
        *(f"--user={_NOBODY}:{_NOBODY}", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        # The server stops a job at its own limit of memory. This one is for what happens between two looks.
        *(f"--pids-limit={processes + 1}", f"--memory={2 * memory}", f"--memory-swap={2 * memory}"),
        # The client would add the host's proxies, passwords and all.
        *(f"--env={name}={value}" for name, value in (dict.fromkeys(_PROXIES, "") | VARIABLES).items()),
    ]
    # The kernel's own limit counts by user, and so across containers.
    return ["docker", "run", *options, "--", _image(image)], {"user": None, "processes": None}


def bubblewrap(image: str | None, memory: int, processes: int) -> Launch:
    if image:
        raise Unavailable("it cannot run an image")
    if not (program := shutil.which("bwrap")):
        raise Unavailable("it is not installed")
    command = [program, "--as-pid-1", "--new-session", "--unshare-cgroup-try", "--hostname", "sandbox"]
    command += [f"--unshare-{kind}" for kind in ("pid", "net", "ipc", "uts")]
    for inside, source in python_files().items():
        command += ["--dir", os.path.dirname(inside), "--ro-bind", str(source), inside]
    for name in LEFT_OUT:
        if (python_files()[STANDARD_LIBRARY] / name).is_dir():
            command += ["--tmpfs", f"{STANDARD_LIBRARY}/{name}", "--remount-ro", f"{STANDARD_LIBRARY}/{name}"]
    command += ["--dir", "/dev", "--symlink", "/tmp", "/dev/shm", "--proc", "/proc"]
    for name in ("null", "zero", "random", "urandom"):
        command += ["--dev-bind", f"/dev/{name}", f"/dev/{name}"]
    command += ["--perms", "1777", "--tmpfs", "/tmp", "--chdir", "/tmp", "--remount-ro", "/", "--clearenv"]
    for name, value in (VARIABLES | _OWN_PYTHON).items():
        command += ["--setenv", name, value]
    if os.getuid():
        user = None
        command += ["--unshare-user", "--uid", str(_NOBODY), "--gid", str(_NOBODY)]
    else:  # No limit on processes binds root. With an id of its own, a sandbox shares its limit with no other.
        user = random.SystemRandom().randrange(2**30, 2**31 - 2**24)
        command += ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    return [*command, PYTHON], {"user": user, "processes": processes + 1}


def _image(name: str | None) -> str:
    """By default one made from this Python, which needs no download and behaves as bubblewrap does."""
    if name or sys.platform != "linux":
        _docker("version")
        return name or PUBLIC_IMAGE
    stamps = {inside: [str(source), source.stat().st_mtime] for inside, source in python_files().items()}
    name = f"rlhub-sandbox:{digest(sys.version, stamps)}"
    if not _docker("images", "--quiet", name):
        say(f"making the Docker image {name} from this Python, once")
        variables = " ".join(["ENV", *map("=".join, _OWN_PYTHON.items())])
        with tempfile.TemporaryFile() as archive:
            write_archive(archive)
            archive.seek(0)
            _docker("import", "--change", variables, "-", name, stdin=archive)
    return name


def _docker(*arguments: str, stdin: IO[bytes] | None = None) -> str:
    try:
        done = subprocess.run(
            ["docker", *arguments],
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=None if stdin else _ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable("its engine does not answer") from None
    if done.returncode:
        raise Unavailable(reason_in(done.stderr))
    return done.stdout.strip()


def reason_in(stderr: str) -> str:
    lines = [line.strip() for line in stderr.splitlines() if line.strip() and "--help" not in line]
    return lines[-1][:400] if lines else "it ended without a word"
