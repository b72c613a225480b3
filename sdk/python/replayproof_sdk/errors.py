"""The exceptions that an agent can get from the SDK."""


class ToolError(RuntimeError):
    """A call was answered with an error: production's own, or a write that may not be simulated."""

    def __init__(self, message: str, source: str = "") -> None:
        super().__init__(message)
        self.source = source


class ServiceError(RuntimeError):
    """The trial's tool service was unreachable, refused the request or gave no usable answer."""

    def __init__(self, message: str, code: str = "bad_answer") -> None:
        super().__init__(message)
        self.code = code


class NotInTest(RuntimeError):
    """`chat` or `entry` was called by a process that no replay started."""
