"""Where scenes live, and how a folder is put in place whole."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from replays.engine.errors import Refused
from replays.engine.stored import writing

SCENES = Path("scenes")
IMPORTED = SCENES / "from-traces"
TOOLS = SCENES / "tools.json"

SCENE = "scene.yaml"
OBSERVATIONS = "observations.jsonl"
PRODUCTION = "production.jsonl"
RESULTS = "production.json"
PROVENANCE = "provenance.json"
FILES = (SCENE, OBSERVATIONS, PRODUCTION, RESULTS, PROVENANCE)


def scene_folders(root: Path) -> list[Path]:
    folders = (root / IMPORTED).glob("[!.]*")
    return sorted(folder for folder in folders if any((folder / name).exists() for name in FILES))


def refuse_links(root: Path, *folders: Path) -> None:
    for path in (root / SCENES, root / IMPORTED, root / TOOLS, *folders):
        if path.is_symlink():
            message = f"{path} is a symbolic link, and scenes are never written through one."
            raise Refused("unsafe_path", f"{message} Remove it, or put a real copy in its place.")


def put_scene(root: Path, folder: Path, files: Mapping[str, str]) -> None:
    """Built aside and renamed into place. Other files that the user keeps in the folder come along."""
    refuse_links(root, folder)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".import-", dir=root / SCENES) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            if folder.exists():
                shutil.copytree(folder, new, symlinks=True)
            new.mkdir(exist_ok=True)
            for name, text in files.items():
                (new / name).unlink(missing_ok=True)
                (new / name).write_bytes(text.encode())
            try:
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not os.path.lexists(folder):
                    old.rename(folder)
