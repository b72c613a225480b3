"""How the engine refuses."""


class Refused(Exception):
    """The code is stable, and the message says what to do next."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message
