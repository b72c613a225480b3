"""How the engine refuses."""

# A trial's reason is shown by the command and on the portal's pages, so it names no flag.
WHERE_SET = "replayproof.yaml (on a portal's worker, agents.yaml)"


class Refused(Exception):
    """The code is stable, and the message says what to do next."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message
