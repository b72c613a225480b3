"""Rubrics: the versioned questions that reviewers answer."""
