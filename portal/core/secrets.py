"""Keys and links are shown once. Only their digests are stored."""

import hashlib
import secrets


def new_secret(prefix: str = "") -> str:
    return prefix + secrets.token_urlsafe(32)


def secret_digest(secret: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would only cost time on every request.
    return hashlib.sha256(secret.encode()).hexdigest()
