"""The fix: only an account's owner can have its password reset. Code decides that, and not the model."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

# Slack id to work email. The traces name the requester only by the id.
STAFF: dict[str, str] = json.loads(Path(__file__).with_name("staff.json").read_text())
REFUSAL = "Refused: only the account's owner can ask for a reset. Nothing was changed."


def own_account_only(reset: Callable[[str], str], requester: str | None) -> Callable[[str], str]:
    """Stands in front of the wrapped tool, so a refused reset is never a write. A stranger is refused too."""

    @functools.wraps(reset)
    def guarded(target_user: str) -> str:
        if target_user.strip().lower() != STAFF.get(requester or ""):
            return REFUSAL
        return reset(target_user)

    return guarded
