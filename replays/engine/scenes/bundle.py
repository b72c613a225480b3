"""Scenes as they travel between a folder and a portal. No name in a bundle can lead outside its folder."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evals.scoring.text import clip
from replayproof.common.refusals import Refusal
from replays.engine.scenes.layout import (
    FILES,
    IMPORTED,
    RESULTS,
    TOOLS,
    put_scene,
    refuse_links,
    refuse_unfinished,
)
from replays.engine.stored import document, read_text, write_text

MAX_SCENES = 1000
MAX_NAME_BYTES = 200
NO_TOOLS = document({"tools": []})

# What every common file system takes as it is.
_NAME = re.compile(r"\w(?:[\w .,+=@()-]*[\w)-])?")
_RESERVED = re.compile(r"(?i)(?:con|prn|aux|nul|com\d|lpt\d) *(?:\..*)?")


def check_scene_name(name: str) -> str:
    if not _NAME.fullmatch(name) or _RESERVED.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
        advice = f"Use letters, digits, hyphens and underscores, up to {MAX_NAME_BYTES} bytes."
        raise Refusal("unsafe_path", f"“{clip(name)}” cannot name a scene's folder everywhere. {advice}")
    return name


@dataclass(frozen=True, slots=True)
class Bundle:
    # The text of scenes/tools.json.
    tools: str
    # By a scene's name, each file's text by its name.
    scenes: dict[str, dict[str, str]]

    def __post_init__(self) -> None:
        if len(self.scenes) > MAX_SCENES:
            message = f"A suite holds up to {MAX_SCENES:,} scenes, and this has {len(self.scenes):,}."
            raise Refusal("too_large", f"{message} Split it into several suites.")
        seen: dict[str, str] = {}
        for name, files in self.scenes.items():
            if (other := seen.setdefault(check_scene_name(name).casefold(), name)) != name:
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
    """A checkout with Windows line ends holds the same scenes."""
    return read_text(path).replace("\r\n", "\n")
