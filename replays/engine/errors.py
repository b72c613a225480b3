"""Words that the engine's refusals share."""

# A trial's reason is shown by the command and on the portal's pages, so it names no flag.
WHERE_SET = "replayproof.yaml (on a portal's worker, agents.yaml)"
