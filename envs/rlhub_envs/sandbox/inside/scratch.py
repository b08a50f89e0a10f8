"""The folders that a job can write to."""

import os
import shutil
from contextlib import suppress

_INODE_BYTES = 1024


class Scratch:
    def __init__(self) -> None:
        with open("/proc/self/mounts") as mounts:
            paths = {path for _, path, kind, *_ in map(str.split, mounts) if kind not in ("proc", "devpts", "mqueue")}
        self.folders = [path for path in paths if os.path.isdir(path) and os.access(path, os.W_OK)]

    def used(self) -> int:
        """Bytes of memory."""
        return sum(
            (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * _INODE_BYTES
            for disk in map(os.statvfs, self.folders)
        )

    def wipe(self) -> bool:
        """False if something could not be removed."""
        try:
            for folder in self.folders:
                with suppress(PermissionError):  # then a job could not change these either
                    os.chmod(folder, 0o1777)
                    for name in os.listxattr(folder):
                        if not name.startswith("security."):
                            os.removexattr(folder, name)
                for entry in list(os.scandir(folder)):
                    shutil.rmtree(entry) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
                os.utime(folder)
        except (OSError, RecursionError):
            return False
        return True
