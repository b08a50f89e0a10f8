"""One warm sandbox, as the host sees it. It ends when its standard input closes, so it never outlives this process."""

import json
import subprocess
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, cast

from .engines import Launch, Unavailable, reason_in

INSIDE = f"{__package__}.inside"

_BOOT = f"""
import json, sys
from importlib.machinery import ModuleSpec
settings, sources = json.loads(open(0, "rb", closefd=False).readline())
class Shipped:
    def find_spec(self, name, *_):
        is_package = any(other.startswith(name + ".") for other in sources)
        return ModuleSpec(name, self, is_package=is_package) if is_package or name in sources else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(compile(sources.get(module.__name__, ""), module.__name__, "exec"), vars(module))
sys.meta_path.insert(0, Shipped())
sys.path.remove("")
from {INSIDE}.server import serve
serve(settings)
"""


class Lost(Exception):
    """The sandbox ended during a job."""


class Connection:
    def __init__(self, launch: Launch, function: str, limits: dict[str, Any]) -> None:
        command, own = launch
        settings = limits | own | {"function": function}
        sources = _sources(f"{INSIDE}.server") | _sources(function.partition(":")[0])
        with tempfile.TemporaryFile() as errors:
            # In a session of its own: a Docker client that is killed while it starts leaves its container behind.
            self._process = subprocess.Popen(
                [*command, "-s", "-B", "-c", _BOOT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
            self._requests, self._answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
            try:
                self.python: str = self._exchange(json.dumps([settings, sources]).encode() + b"\n")["python"]
            except Lost:
                errors.seek(0)
                raise Unavailable(reason_in(errors.read().decode(errors="replace"))) from None

    def run(self, payload: bytes) -> tuple[dict[str, Any], list[bytes]]:
        """How the job ended, and its standard output, standard error and results."""
        ending = self._exchange(len(payload).to_bytes(8, "big") + payload)
        outputs = [self._answers.read(size) for size in ending["sizes"]]
        if list(map(len, outputs)) != ending["sizes"]:
            self.close()
            raise Lost
        return ending, outputs

    def close(self) -> None:
        with suppress(OSError):
            self._process.__exit__(None, None, None)  # closes its pipes and waits

    def _exchange(self, request: bytes) -> dict[str, Any]:
        try:
            self._requests.write(request)
            self._requests.flush()
            return json.loads(self._answers.readline())
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | ValueError):
                raise Lost from error
            raise


def _sources(module: str) -> dict[str, str]:
    """Of a module, and of the others in its package."""
    spec = find_spec(module)
    if not spec or not spec.origin:
        raise ModuleNotFoundError(f"there is no module {module} to run in the sandbox")
    package, path = module.rpartition(".")[0], Path(spec.origin)
    paths = {f"{package}.{other.stem}": other for other in path.parent.glob("*.py")} if package else {module: path}
    return {name: path.read_text(encoding="utf-8") for name, path in paths.items()}
