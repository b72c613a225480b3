"""Puts a portal's scenes beside those that a folder has, and leaves the user's edits alone."""

import hashlib
import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from replayproof.common.refusals import Refusal
from replays.engine.scenes.bundle import Bundle
from replays.engine.scenes.copies import Copies
from replays.engine.scenes.layout import (
    IMPORTED,
    RESULTS,
    TOOLS,
    finish_rewrite,
    put_scene,
    refuse_links,
    scene_folders,
)
from replays.engine.scenes.toolbox import Toolbox
from replays.engine.stored import document, expecting_format, read_document, write_text

# Each scene's digest as it was pulled, which tells an edit from an older version.
PULLED = Path(".replayproof", "pulled.json")

Status = Literal["created", "updated", "unchanged", "kept"]


@dataclass(frozen=True, slots=True)
class Pulled:
    statuses: dict[str, Status]
    # Scenes of the folder that the bundle lacks.
    others: list[str]
    # Tools whose edited definition was kept.
    kept_tools: list[str]
    # Where the replaced files are as they were.
    copies: str | None


def pull_into(root: Path, bundle: Bundle, *, force: bool) -> Pulled:
    folders = {name: root / IMPORTED / name for name in bundle.scenes}
    refuse_links(root, *folders.values())
    before, copies = _pulled_before(root), Copies(root)
    for folder in scene_folders(root):
        finish_rewrite(root, folder, copies)
    statuses = {
        name: _status(root, folder, _digest(bundle.scenes[name]), before.get(name), force)
        for name, folder in folders.items()
    }
    kept_tools = _merge_tools(root, bundle.tools, force, copies)
    for name, status in statuses.items():
        if status in ("created", "updated"):
            put_scene(root, folders[name], bundle.scenes[name], copies)
    now = {name: _digest(bundle.scenes[name]) for name, status in statuses.items() if status != "kept"}
    write_text(root / PULLED, document({"scenes": before | now}))
    others = [folder.name for folder in scene_folders(root) if folder.name not in folders]
    return Pulled(statuses, others, kept_tools, copies.place)


def _pulled_before(root: Path) -> dict[str, str]:
    """Without a readable record, every difference counts as an edit."""
    try:
        with expecting_format(PULLED):
            return dict(read_document(root / PULLED)["scenes"])
    except Refusal as refusal:
        if refusal.code == "version_too_new":
            raise
        return {}


def _status(root: Path, folder: Path, offered: str, pulled: str | None, force: bool) -> Status:
    if not folder.exists():
        return "created"
    try:
        present = _digest(Bundle.read(root, [folder]).scenes[folder.name])
    except Refusal:
        present = "damaged"
    return "unchanged" if present == offered else "updated" if force or present == pulled else "kept"


def _digest(files: Mapping[str, str]) -> str:
    # Every run rewrites production's results, which is no edit.
    own = {name: text.replace("\r\n", "\n") for name, text in files.items() if name != RESULTS}
    return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()


def _merge_tools(root: Path, text: str, force: bool, copies: Copies) -> list[str]:
    """The folder's other scenes still need their tools."""
    with tempfile.TemporaryDirectory() as scratch:
        write_text(scratch / TOOLS, text)
        offered = Toolbox(Path(scratch)).definitions
    toolbox = Toolbox(root)
    present = toolbox.definitions
    edited = {key: tool for key, tool in present.items() if offered.get(key, tool) != tool and not force}
    toolbox.definitions = present | offered | edited
    if any(toolbox.definitions[key] != tool for key, tool in present.items()):
        copies.keep(toolbox.path)
    if toolbox.definitions != present or not toolbox.path.exists():
        write_text(toolbox.path, text if toolbox.definitions == offered else toolbox.text())
    return [tool.name for tool in edited.values()]
