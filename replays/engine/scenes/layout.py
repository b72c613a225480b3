"""Where scenes live, and how one is written so that no kill can lose it."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.scenes.copies import Copies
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
# In a scene's folder, the files of a rewrite that are not yet in place.
PENDING = ".pending"


def scene_folders(root: Path) -> list[Path]:
    folders = (root / IMPORTED).glob("[!.]*")
    return sorted(folder for folder in folders if any((folder / name).exists() for name in FILES))


def refuse_links(root: Path, *folders: Path) -> None:
    for path in (root / SCENES, root / IMPORTED, root / TOOLS, *folders):
        if path.is_symlink():
            message = f"{path} is a symbolic link, and scenes are never written through one."
            raise Refusal("unsafe_path", f"{message} Remove it, or put a real copy in its place.")


def put_scene(root: Path, folder: Path, files: Mapping[str, str], copies: Copies | None = None) -> None:
    """A new scene is built aside and renamed into place. A folder that exists is never moved."""
    refuse_links(root, folder)
    with writing(folder):
        if folder.exists():
            finish_rewrite(root, folder, copies)
            _rewrite(root, folder, files, copies)
            return
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".import-", dir=root / SCENES) as scratch:
            new = Path(scratch, "new")
            new.mkdir()
            for name, text in files.items():
                (new / name).write_bytes(text.encode())
            new.rename(folder)


def _rewrite(root: Path, folder: Path, files: Mapping[str, str], copies: Copies | None) -> None:
    """scene.yaml is the first file into PENDING and the first out, so moving it commits the rewrite."""
    changed = [name for name in files if not _holds(folder / name, files[name].encode())]
    if not changed:
        return
    pending = folder / PENDING
    pending.mkdir()
    try:
        for name in dict.fromkeys([SCENE, *changed]):
            (pending / name).write_bytes(files[name].encode())
        _move(pending / SCENE, folder / SCENE, copies)
    finally:
        finish_rewrite(root, folder, copies)


def finish_rewrite(root: Path, folder: Path, copies: Copies | None) -> None:
    """Completes a rewrite that was committed, and discards any other."""
    pending = folder / PENDING
    if not pending.exists():
        return
    refuse_links(root, folder, pending, *(pending / name for name in FILES))
    with writing(folder):
        committed = not (pending / SCENE).exists()
        # scene.yaml is discarded last, or what was left would pass for committed.
        for name in reversed(FILES):
            if committed and (pending / name).exists():
                _move(pending / name, folder / name, copies)
            (pending / name).unlink(missing_ok=True)
        shutil.rmtree(pending)


def refuse_unfinished(folder: Path) -> None:
    waiting = [name for name in FILES if (folder / PENDING / name).exists()]
    if waiting and SCENE not in waiting:
        message = f"{folder}: an import or a pull was stopped while it rewrote this scene."
        raise Refusal("scene_unfinished", f"{message} Nothing is lost: run that command again.")


def _move(new: Path, path: Path, copies: Copies | None) -> None:
    # Every run rewrites production's results, so they hold no edit.
    if copies and path.name != RESULTS and not _holds(path, new.read_bytes()):
        copies.keep(path)
    if path.is_file() and not path.is_symlink():
        new.chmod(path.stat().st_mode)
    new.replace(path)


def _holds(path: Path, data: bytes) -> bool:
    return not path.is_symlink() and path.is_file() and path.read_bytes() == data
