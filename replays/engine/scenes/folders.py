"""Name a scene's folder, and write its files so that neither a kill nor a rewrite can lose an edit."""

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
from replayproof.common.text import decode_text, text_encoding
from replays.engine.files import write_text, writing

SCENES = Path("scenes")
IMPORTED = SCENES / "from-traces"
TOOLS = SCENES / "tools.json"

SCENE = "scene.yaml"
OBSERVATIONS = "observations.jsonl"
PRODUCTION = "production.jsonl"
RESULTS = "production.json"
PROVENANCE = "provenance.json"
FILES = (SCENE, OBSERVATIONS, PRODUCTION, RESULTS, PROVENANCE)
# This subfolder of a scene holds the files of a rewrite until they are moved into place.
PENDING = ".pending"

REPLACED = Path(".replayproof", "replaced")


_NOISE = re.compile(r"<[^<>]{0,200}>|\S{0,200}(?:@|://)\S*|\[redacted\]|['’]")
_FILLERS = re.compile(r"a|an|and|the|hi|hey|hello|please|i|im|id|my|me|to|is|it|its|of|for|there|like|would")


class ReplacedFiles:
    """Copies of all files that a command replaces, since nothing can prove that one was never edited."""

    def __init__(self, root: Path, clean: Callable[[str], str] = str) -> None:
        """`clean` removes secrets from a copy's text."""
        self._root, self._clean = root, clean
        self._folder = root / REPLACED / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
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
        """Remove secrets from every copy, including those that earlier commands made."""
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
        encoding = text_encoding(data)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        text = decode_text(data, errors)
        cleaned = self._clean(text)
        return data if cleaned == text else cleaned.encode(encoding, errors)


def slug(text: str, separator: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", text[:400]) if not unicodedata.combining(c))
    words = re.findall(r"[a-z0-9]+", _NOISE.sub("", "".join(letters)).lower())
    return separator.join([word for word in words if len(word) <= 14 and not _FILLERS.fullmatch(word)][:4])


def scene_name(first_message: str, first_trace_id: str, taken: Container[str]) -> str:
    """A few words and a digest, which tells equal openings apart and avoids Windows' reserved names."""
    digest = hashlib.sha256(first_trace_id.encode(errors="replace")).hexdigest()
    names = (f"{slug(first_message, '-') or 'conversation'}-{digest[:size]}" for size in range(8, 65, 8))
    return next(name for name in names if name not in taken)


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
    """scene.yaml is the first file into PENDING and the first out, so moving it out commits the rewrite."""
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
    pending = folder / PENDING
    if not pending.exists():
        return
    refuse_links(root, folder, pending, *(pending / name for name in FILES))
    with writing(folder):
        committed = not (pending / SCENE).exists()
        # scene.yaml is discarded last, or the files that remained would look committed.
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
    # Every replay rewrites production.json, so it holds no edit that is worth a copy.
    if copies and path.name != RESULTS and not _holds(path, new.read_bytes()):
        copies.keep(path)
    if path.is_file() and not path.is_symlink():
        new.chmod(path.stat().st_mode)
    new.replace(path)


def _holds(path: Path, data: bytes) -> bool:
    return not path.is_symlink() and path.is_file() and path.read_bytes() == data
