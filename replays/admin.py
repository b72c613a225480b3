"""The pages of suites and replays."""
