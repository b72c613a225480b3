"""The one exception for a request that was not carried out, in the portal, the engine and the command."""

from collections.abc import Iterable
from difflib import get_close_matches


class Refusal(Exception):
    """A stable code, and a message that says what to do next.

    `status` is what HTTP answers. `field` names the input at fault, so a form shows the message there.
    """

    def __init__(
        self,
        code: str,
        message: str,
        status: int = 400,
        *,
        retry_after: int | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.status = status
        self.retry_after = retry_after
        self.field = field

    def __str__(self) -> str:
        return self.message

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after is not None:
            return {"Retry-After": str(self.retry_after)}
        return {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}.get(self.status, {})


def not_found(what: str, hint: str, field: str | None = None) -> Refusal:
    # The same answer whether it is absent or another project's, so that ids cannot be probed.
    return Refusal("not_found", f"This project has no {what}. {hint}", 404, field=field)


def did_you_mean(name: str, names: Iterable[str]) -> str:
    nearest = get_close_matches(name[:100], list(names), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
