"""The scenes of earlier imports, found by their traces so that a folder may be renamed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from replays.engine.scenes.layout import IMPORTED, PROVENANCE, scene_folders
from replays.engine.stored import expecting_format, read_document


@dataclass(frozen=True, slots=True)
class Known:
    folder: Path
    trace_ids: list[str]
    # By name, the source and digest of each check that the import made.
    checks: dict[str, dict[str, str]]


class Existing:
    def __init__(self, root: Path) -> None:
        # In lower case, since some file systems do not tell the difference.
        self.names = {path.name.lower() for path in (root / IMPORTED).glob("*")}
        self._by_trace: dict[str, Known] = {}
        self._by_session: dict[str, Known] = {}
        self._claimed: set[Path] = set()
        for folder in scene_folders(root):
            if (path := folder / PROVENANCE).exists():
                with expecting_format(path):
                    stored = read_document(path)
                    known = Known(folder, list(stored["trace_ids"]), dict(stored["inferred"]["checks"]))
                    for trace_id in known.trace_ids:
                        self._by_trace.setdefault(trace_id, known)
                    if stored["session_id"] and stored["inferred"]["grouped_by"] == "session id":
                        self._by_session.setdefault(stored["session_id"], known)

    def claim(self, trace_ids: Sequence[str], session_id: str | None) -> Known | None:
        """The scene of this conversation. Each is given out once."""
        for known in [*map(self._by_trace.get, trace_ids), self._by_session.get(session_id or "")]:
            if known and known.folder not in self._claimed:
                self._claimed.add(known.folder)
                return known
        return None
