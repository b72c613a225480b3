"""Connected agents: OAuth clients that a person lets act through /mcp. None of them counts as a person."""
