from replayproof.common.refusals import Refusal


class UnreadableTraces(Refusal):
    """Input that can never be read, so a sender must not try again."""
