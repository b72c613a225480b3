"""Evaluators: named ways to score a run or a conversation.

An evaluator has no row of its own. It is the `EvaluatorVersion` rows that share an id. A version never
changes, and results, sampling rules and gates each name an exact one, so a score always means the same thing.
A version stores its kind and its config, which `evals.scoring` turns into the scorer.
"""
