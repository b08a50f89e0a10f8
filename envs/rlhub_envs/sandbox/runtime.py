"""The files of this Python, and nothing else of the host, as a sandbox's root."""

import os
import re
import subprocess
import sys
import sysconfig
import tarfile
from functools import cache
from pathlib import Path
from typing import IO

PYTHON = "/python/bin/python3"
LIBRARIES = "/python/lib"
STANDARD_LIBRARY = f"/python/{sys.platlibdir}/{Path(os.__file__).parent.name}"
LEFT_OUT = ("site-packages", "dist-packages", "test", "idlelib", "ensurepip")
"""Folders of the standard library."""


@cache
def python_files() -> dict[str, Path]:
    """Each path inside, and its source on the host."""
    python = Path(sys._base_executable).resolve()  # type: ignore[attr-defined]
    standard = Path(sysconfig.get_path("stdlib"))
    modules = sorted(standard.glob("lib-dynload/*.so"))
    preloaded = [f"./{path.name}" for path in modules if not path.name.startswith(("_tkinter", "_test"))]
    # With this variable the loader only lists what it would load. Threads load libgcc when they end.
    variables = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": " ".join([*preloaded, "libgcc_s.so.1"])}
    listing = subprocess.run(
        [python],
        env=os.environ | variables,
        cwd=modules[0].parent if modules else None,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    ).stdout
    files = {PYTHON: python, STANDARD_LIBRARY: standard}
    for name, found in re.findall(r"^\t(?:(.+) => )?(/.+) \(0x", listing, re.MULTILINE):
        for inside in (Path(name or found).name, name or found):  # an absolute name stays where it is
            files[os.path.normpath(Path(LIBRARIES, inside))] = Path(found).resolve()
    return files


def write_archive(file: IO[bytes]) -> None:
    def keep(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        top = member.name.removeprefix(f"{STANDARD_LIBRARY[1:]}/")
        if top in LEFT_OUT or top.startswith("config-") or ".opt-" in top:
            return None
        member.uid, member.gid, member.mode = 0, 0, 0o755
        return member

    with tarfile.open(fileobj=file, mode="w") as archive:
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777  # Docker gives a tmpfs the mode of what it covers
        archive.addfile(scratch)
        for inside, source in python_files().items():
            archive.add(source.resolve(), inside, filter=keep)
