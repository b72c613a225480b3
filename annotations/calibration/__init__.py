"""Calibration: how well an evaluator agrees with people.

The confusion matrix takes any labels, so it can be biased by which runs people chose to label. An audit is a
blind queue that holds a random sample of one version's results. Only its labels may correct that version's
pass rate, on the overview and in gates. The formulas are in `portal.stats`.
"""
