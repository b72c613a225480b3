"""A small file system in memory, which can be filled without touching the machine's disk."""

import errno
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MEBIBYTES = 384


class SmallDisk:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={MEBIBYTES}m,mode=711", "tmpfs", str(folder)]
        mounting = subprocess.run(command, capture_output=True, text=True, check=False)
        # Without the mount it is an ordinary folder, which is never filled.
        self.refusal = " ".join(mounting.stderr.split()) or "mount failed" if mounting.returncode else None

    def close(self) -> None:
        if not self.refusal:
            subprocess.run(["umount", "--lazy", str(self.folder)], check=True)

    @contextmanager
    def full(self) -> Iterator[None]:
        if not self.folder.is_mount():
            raise RuntimeError("Only the script's own file system is ever filled.")
        filler = self.folder / "filler"
        try:
            with filler.open("wb", buffering=0) as file:
                for _ in range(MEBIBYTES + 1):
                    file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        try:
            yield
        finally:
            filler.unlink()
