import os
import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path


def prepare_home() -> Path:
    home = Path(os.environ.get("REPLAYPROOF_HOME") or user_data_path("replayproof")).expanduser().resolve()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def private_file(path: Path) -> Path:
    path.touch(mode=0o600)
    return path


def stored_secret_key(home: Path) -> str:
    with FileLock(home / "secret_key.lock"):
        path = private_file(home / "secret_key")
        if not path.stat().st_size:
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text().strip()
