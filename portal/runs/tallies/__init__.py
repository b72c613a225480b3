"""Stored sums over runs and scores, so that a page costs the same however many rows its period holds.

Every figure is a sum over conversations. Database triggers note each conversation that changes, whoever
changes it. A worker then takes its old share out of the sums and puts its new one in. A reader does the same
in memory for what the worker has not reached, so figures are exact at every moment.
"""
