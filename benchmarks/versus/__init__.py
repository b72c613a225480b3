"""Measures Arize Phoenix and Replayproof in turn, on the same input, and prints the ratios."""
