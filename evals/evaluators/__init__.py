"""Evaluators: named ways to score a run or a conversation.

An evaluator has no row of its own. It is the `EvaluatorVersion` rows that share an id. A version never
changes, and results, sampling rules and gates each name an exact one, so a score always means the same thing.
To edit an evaluator is to create its next version.

A version stores its kind and its config. `evals.scoring` turns those into the scorer. This feature checks a
new version against the project's runs (`vocabulary`), tries it on recent ones in the preview (`dry_run`), and
offers the pages that write one (`builder` and `forms`).
"""
