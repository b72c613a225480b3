"""The statistics behind the portal's figures. This package does not use Django.

- `intervals`: 95% intervals for a rate, and for a mean of scores that cluster by conversation.
- `agreement`: how well reviewers agree with each other or with a judge.
- `correction`: a judge's pass rate, corrected by a sample of human labels.
- `significance`: whether a rate or a score changed between two versions of an agent.

The formulas are written out here because SciPy would add over 200 MB to an install. The tests compare them
with SciPy. Where there is too little data for an honest figure, a function returns None.
"""
