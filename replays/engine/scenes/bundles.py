"""Scenes as they travel between a folder and a portal, and `replayproof pull`, which writes them back."""

import hashlib
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from evals.scoring.text import clip
from replayproof.common.refusals import Refusal
from replays.engine.files import expecting_format, json_document, read_document, read_text, write_text
from replays.engine.scenes.folders import (
    FILES,
    IMPORTED,
    RESULTS,
    TOOLS,
    ReplacedFiles,
    finish_rewrite,
    put_scene,
    refuse_links,
    refuse_unfinished,
    scene_folders,
)
from replays.engine.scenes.production import ToolsFile

MAX_SCENES = 1000
MAX_NAME_BYTES = 200
NO_TOOLS = json_document({"tools": []})

# Names that every common file system accepts unchanged.
_NAME = re.compile(r"\w(?:[\w .,+=@()-]*[\w)-])?")
_RESERVED = re.compile(r"(?i)(?:con|prn|aux|nul|com\d|lpt\d) *(?:\..*)?")


@dataclass(frozen=True, slots=True)
class Bundle:
    """The text of a set of scenes. Its names are validated, so that none can lead outside the folder."""

    tools: str
    # By a scene's name, each file's text by its name.
    scenes: dict[str, dict[str, str]]

    def __post_init__(self) -> None:
        if len(self.scenes) > MAX_SCENES:
            message = f"A suite holds up to {MAX_SCENES:,} scenes, and this has {len(self.scenes):,}."
            raise Refusal("too_large", f"{message} Split it into several suites.")
        seen: dict[str, str] = {}
        for name, files in self.scenes.items():
            if not _NAME.fullmatch(name) or _RESERVED.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
                message = f"“{clip(name)}” cannot name a scene's folder everywhere."
                advice = f"Use letters, digits, hyphens and underscores, up to {MAX_NAME_BYTES} bytes."
                raise Refusal("unsafe_path", f"{message} {advice}")
            if (other := seen.setdefault(name.casefold(), name)) != name:
                raise Refusal(
                    "unsafe_path", f"{name} and {other} are one folder on some systems. Rename one."
                )
            if unknown := sorted(files.keys() - set(FILES)):
                message = f"{name}: “{clip(unknown[0])}” is no file of a scene. They are {', '.join(FILES)}."
                raise Refusal("unsafe_path", message)
            if lacking := [file for file in FILES if file not in files and file != RESULTS]:
                raise Refusal("scene_invalid", f"{name} lacks {lacking[0]}. Restore it, or import again.")

    @classmethod
    def read(cls, root: Path, folders: Sequence[Path]) -> Self:
        paths = {folder.name: [folder / name for name in FILES] for folder in folders}
        # A link in a cloned repository must not send some other file of this machine to a portal.
        refuse_links(root, *folders, *(path for own in paths.values() for path in own))
        for folder in folders:
            refuse_unfinished(folder)
        scenes = {name: {p.name: _text(p) for p in own if p.exists()} for name, own in paths.items()}
        return cls(_text(root / TOOLS) if (root / TOOLS).exists() else NO_TOOLS, scenes)

    def write(self, root: Path) -> None:
        refuse_links(root)
        write_text(root / TOOLS, self.tools)
        for name, files in self.scenes.items():
            put_scene(root, root / IMPORTED / name, files)

    def content_hash(self) -> str:
        return hashlib.sha256(json.dumps([self.tools, self.scenes], sort_keys=True).encode()).hexdigest()


def _text(path: Path) -> str:
    """The file's text with Unix line ends, so that a checkout on Windows holds the same scenes."""
    return read_text(path).replace("\r\n", "\n")


# This file has each scene's digest as it was pulled, which tells a user's edit from an older version.
PULLED = Path(".replayproof", "pulled.json")

Status = Literal["created", "updated", "unchanged", "kept"]


@dataclass(frozen=True, slots=True)
class PullReport:
    statuses: dict[str, Status]
    others: list[str]
    kept_tools: list[str]
    copies: str | None


def pull_into(root: Path, bundle: Bundle, *, force: bool) -> PullReport:
    folders = {name: root / IMPORTED / name for name in bundle.scenes}
    refuse_links(root, *folders.values())
    before, copies = _pulled_before(root), ReplacedFiles(root)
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
    write_text(root / PULLED, json_document({"scenes": before | now}))
    others = [folder.name for folder in scene_folders(root) if folder.name not in folders]
    return PullReport(statuses, others, kept_tools, copies.place)


def _pulled_before(root: Path) -> dict[str, str]:
    """The digests of the last pull. If they cannot be read, every difference counts as an edit."""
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
    # Every replay rewrites production.json, so a change there is not an edit.
    own = {name: text.replace("\r\n", "\n") for name, text in files.items() if name != RESULTS}
    return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()


def _merge_tools(root: Path, text: str, force: bool, copies: ReplacedFiles) -> list[str]:
    """Add the bundle's tools to those of the folder's other scenes, and name the edited ones that stay."""
    with tempfile.TemporaryDirectory() as scratch:
        write_text(scratch / TOOLS, text)
        offered = ToolsFile(Path(scratch)).definitions
    tools_file = ToolsFile(root)
    present = tools_file.definitions
    edited = {key: tool for key, tool in present.items() if offered.get(key, tool) != tool and not force}
    tools_file.definitions = present | offered | edited
    if any(tools_file.definitions[key] != tool for key, tool in present.items()):
        copies.keep(tools_file.path)
    if tools_file.definitions != present or not tools_file.path.exists():
        write_text(tools_file.path, text if tools_file.definitions == offered else tools_file.text())
    return [tool.name for tool in edited.values()]
