"""Judgments: what signed-in people said about runs and conversations, in a queue or outside any."""
