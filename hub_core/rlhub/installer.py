"""Installs plugins from where rlhub itself came from. A bare name never reaches a package index."""

import json
import shutil
import subprocess
import sys
from importlib.metadata import distribution, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from .catalogue import catalogue
from .errors import RunError, UsageError, suggest


def install(*names: str, source: str | Path | None = None) -> None:
    """Installs plugins of the catalogue. `source` is a checkout or a folder of wheels."""
    plugins = {plugin["name"]: plugin for plugin in catalogue()}
    if source is not None:
        origin = {"url": Path(source).expanduser().resolve().as_uri()}
    else:
        origin = json.loads(distribution("rlhub").read_text("direct_url.json") or "{}")
    arguments = []
    for name in names:
        if (plugin := plugins.get(name.removeprefix("rlhub-"))) is None:
            raise UsageError(f"the catalogue has no plugin {name!r}; {suggest(name, plugins)}")
        arguments += requirement(plugin, origin)
    if status := subprocess.run([*_installer(), *arguments], stdout=2).returncode:
        raise RunError(f"the installer exited with status {status}; its output is above")


def requirement(plugin: dict[str, Any], origin: dict[str, Any]) -> list[str]:
    """The installer's arguments for a plugin, given rlhub's `direct_url.json`."""
    cure = "pass --from with a checkout of rlhub or a folder of its wheels"
    if vcs := origin.get("vcs_info"):
        commit = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        return [f"{commit}#subdirectory={plugin['path']}"]  # pip 23 refuses `NAME @ git+file:///...`
    url = urlsplit(origin.get("url", ""))
    if url.scheme != "file":
        raise UsageError(f"rlhub was not installed from a checkout, a git commit or a wheel's path; {cure}")
    path = Path(url2pathname(url.path))
    folder = path.parent if "archive_info" in origin else path
    if (folder / plugin["path"] / "pyproject.toml").is_file():
        editable = ["--editable"] if origin.get("dir_info", {}).get("editable") else []
        return [*editable, str(folder / plugin["path"])]
    pattern = f"{plugin['distribution'].replace('-', '_')}-{version('rlhub')}-*.whl"
    if wheel := next(folder.glob(pattern), None):
        return [str(wheel)]
    raise UsageError(f"{folder} holds neither {plugin['path']} nor {pattern}; {cure}")


def _installer() -> list[str]:
    uv = shutil.which("uv")
    by_uv = (distribution("rlhub").read_text("INSTALLER") or "").strip() == "uv"
    if find_spec("pip") and not (uv and by_uv):
        return [sys.executable, "-m", "pip", "install"]
    if uv:
        return [uv, "pip", "install", "--python", sys.executable]
    raise UsageError("this Python has no pip and uv is not on the PATH; run `python -m ensurepip`")
