""".replayproof/replaced/: each file as it was before a command replaced it."""

import hashlib
import re
import secrets
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Container, Mapping
from datetime import UTC, datetime
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.files import write_text, writing

REPLACED = Path(".replayproof", "replaced")


class ReplacedFiles:
    """Nothing proves that a file was never edited, so whatever changes is copied."""

    def __init__(self, root: Path, clean: Callable[[str], str] = str) -> None:
        self._root, self._clean = root, clean
        self._folder = root / REPLACED / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        # None until there is a copy.
        self.place: str | None = None

    def keep(self, path: Path) -> None:
        if not (path.is_symlink() or path.exists()):
            return
        write_text(self._folder.parent / ".gitignore", "*\n")
        copy = self._folder / path.relative_to(self._root)
        with writing(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            while copy.is_symlink() or copy.exists():
                copy = copy.with_name(f"{copy.name}.later")
            if path.is_symlink():
                copy.symlink_to(path.resolve())
            else:
                data = self._cleaned(path.read_bytes())
                copy.touch(0o600)
                copy.write_bytes(data)
        self.place = self._folder.as_posix()

    def clean_all(self) -> None:
        """The copies that earlier commands made, too."""
        for path in sorted(self._folder.parent.rglob("*")):
            with writing(path):
                if path.is_symlink() or not path.is_file():
                    continue
                if (cleaned := self._cleaned(data := path.read_bytes())) != data:
                    new = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
                    new.touch(0o600, exist_ok=False)
                    new.write_bytes(cleaned)
                    new.replace(path)

    def _cleaned(self, data: bytes) -> bytes:
        wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")
        codec = ("utf-16", "replace") if wide else ("utf-8", "surrogateescape")
        text = data.decode(*codec)
        cleaned = self._clean(text)
        return data if cleaned == text else cleaned.encode(*codec)


# MERGED: Where scenes live, and how one is written so that no kill can lose it.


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


def put_scene(
    root: Path, folder: Path, files: Mapping[str, str], copies: ReplacedFiles | None = None
) -> None:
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


def _rewrite(root: Path, folder: Path, files: Mapping[str, str], copies: ReplacedFiles | None) -> None:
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


def finish_rewrite(root: Path, folder: Path, copies: ReplacedFiles | None) -> None:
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


def _move(new: Path, path: Path, copies: ReplacedFiles | None) -> None:
    # Every run rewrites production's results, so they hold no edit.
    if copies and path.name != RESULTS and not _holds(path, new.read_bytes()):
        copies.keep(path)
    if path.is_file() and not path.is_symlink():
        new.chmod(path.stat().st_mode)
    new.replace(path)


def _holds(path: Path, data: bytes) -> bool:
    return not path.is_symlink() and path.is_file() and path.read_bytes() == data


# MERGED: Names made from recorded text. Only a-z, digits and a separator get through.


_NOISE = re.compile(r"<[^<>]{0,200}>|\S{0,200}(?:@|://)\S*|\[redacted\]|['’]")
_FILLERS = re.compile(r"a|an|and|the|hi|hey|hello|please|i|im|id|my|me|to|is|it|its|of|for|there|like|would")


def slug(text: str, separator: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text[:400]) if not unicodedata.combining(c))
    words = re.findall(r"[a-z0-9]+", _NOISE.sub("", "".join(letters)).lower())
    return separator.join([word for word in words if len(word) <= 14 and not _FILLERS.fullmatch(word)][:4])


def scene_name(first_message: str, first_trace_id: str, taken: Container[str]) -> str:
    """The digest sets equal openings apart, and keeps clear of names that Windows reserves."""
    digest = hashlib.sha256(first_trace_id.encode(errors="replace")).hexdigest()
    names = (f"{slug(first_message, '-') or 'conversation'}-{digest[:size]}" for size in range(8, 65, 8))
    return next(name for name in names if name not in taken)
