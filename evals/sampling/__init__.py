"""Sampling rules score a share of new production runs automatically.

Time is divided into slots of a few seconds, which lie on the clock so that all machines agree on them. Once
in each slot a project gets a tick (`tasks.tick`), which does two things for each rule (`sampler`):

1. It goes through the runs that have stopped growing, and queues a job for each one that the rule picks. A
hash of the rule's and the subject's ids decides, so the same subjects are picked on every machine.
2. It starts as many due jobs as the rule allows in one slot. A job is charged once, when it first starts, to
the operation limit of the rule's author and to the project's monthly allowance. The columns and the API call
that its admission.

Workers then claim the started jobs by lease and score them (`tasks.run_jobs`). A job that a limit or the
judge holds up waits with a code, which `reasons` explains, and is tried again in a later slot.
"""
