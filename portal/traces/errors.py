from typing import Literal

Code = Literal["undecodable", "too_large", "too_deep", "not_traces", "unreadable_file"]


class UnreadableTraces(Exception):
    """Input that can never be read. The code is stable, and the message says what to do next."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
