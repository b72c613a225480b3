"""Paid model calls, and the limits on them. Nothing else in the portal calls a model.

A call goes through four steps:

1. `judge_requests` builds the exact request, if the project's content policy lets its evidence leave.
2. `ledger` reserves one of the day's calls and the most that the call can cost, if `limits` says that both
fit. The reservation is a `PaidAttempt` row, and is called a hold.
3. `calls` marks the attempt as being sent, commits, and only then sends it. No transaction is open meanwhile.
4. `calls` stores the answer and the real cost in one transaction, which frees the rest of the hold.

Whenever it is not known whether a call was billed, it is assumed that it was. Such a call keeps its hold and
is not repeated automatically, so a crash can never take a project past its budget.
"""
