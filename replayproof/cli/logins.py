"""Stores the user's login, in one file for each portal URL that only its owner can read."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from replayproof.common.refusals import Refusal

VERSION = 1


def login_file(url: str) -> Path:
    from platformdirs import user_config_path

    folder = Path(os.environ.get("REPLAYPROOF_CONFIG_DIR") or user_config_path("replayproof"))
    return folder / "logins" / f"{hashlib.sha256(os.fsencode(url)).hexdigest()[:32]}.json"


def stored_token(url: str) -> str | None:
    """The stored token for this portal. A damaged file counts as no login, and the next login replaces it."""
    try:
        login = json.loads(login_file(url).read_bytes())
        # The first release wrote no version.
        if (version := login.get("version", 1)) > VERSION:
            raise _too_new(login_file(url), version)
        token: str = login["token"]
        return token if login["url"] == url and token.isascii() and token.isprintable() else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def prepare_folder(url: str) -> None:
    try:
        login_file(url).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(error) from None


def store_token(url: str, token: str) -> None:
    path = login_file(url)
    try:
        # Created with mode 0600, so there is no moment at which others could read it.
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            json.dump({"version": VERSION, "url": url, "token": token}, draft)
        Path(draft.name).replace(path)
    except OSError as error:
        raise _unwritable(error) from None


def forget_token(url: str) -> None:
    try:
        login_file(url).unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(error) from None


def _too_new(path: Path, version: int) -> Refusal:
    message = f"{path}: this is format version {version}, and this Replayproof reads up to {VERSION}."
    return Refusal("version_too_new", f"{message} Upgrade Replayproof, or delete the file and sign in again.")


def _unwritable(error: OSError) -> Refusal:
    message = f"Cannot change the stored login: {error}. Set REPLAYPROOF_CONFIG_DIR to a folder of your own."
    return Refusal("config_unwritable", message)
