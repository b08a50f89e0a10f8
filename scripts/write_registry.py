"""Writes registry.json from the plugins in this checkout. With --check, fails if the file is out of date."""

import json
import sys
import tomllib
from importlib import import_module
from pathlib import Path
from typing import Any

from rlhub.registry import KINDS, Registry

ROOT = Path(__file__).resolve().parent.parent


def describe(folder: Path) -> dict[str, Any]:
    project = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    registry = Registry([])
    for module in project["entry-points"]["rlhub"].values():
        registry.add(project["name"], import_module(module))
    return {
        "name": folder.name,
        "distribution": project["name"],
        "path": folder.relative_to(ROOT).as_posix(),
        "summary": project["description"],
        "license": project["license"],
        **{kind: registry.names(kind) for kind in KINDS},
    }


if __name__ == "__main__":
    plugins = [describe(path.parent) for path in sorted(ROOT.glob("plugins/*/pyproject.toml"))]
    text = json.dumps({"plugins": plugins}, indent=2) + "\n"
    if "--check" not in sys.argv:
        (ROOT / "registry.json").write_text(text, encoding="utf-8")
    elif (ROOT / "registry.json").read_text(encoding="utf-8") != text:
        sys.exit("registry.json is out of date; run `make registry`")
