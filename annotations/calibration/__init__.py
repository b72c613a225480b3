"""Calibration: how well an evaluator agrees with people.

`verdicts.py` reduces all the labels on a run or conversation to one pass or fail. The confusion matrix sets
these beside an evaluator's results. It takes any labels, so it shows where the evaluator errs, but it can be
biased by which runs people chose to label.

An audit is a blind queue that holds a random sample of one version's results. Only its labels may correct
that version's pass rate, on the overview and in gates. The formulas are in `portal.stats`.
"""
