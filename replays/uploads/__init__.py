"""Uploads store a replay that ran on a client's machine.

The client first announces the replay with its scenes and trial numbers, and then sends the trials in batches.
The replay's id is derived from the announcement, so either step can be repeated after a failure.

Nothing that a client sends is trusted or executed. The portal works out each verdict again from the checks
and events, and marks the replay as reported by a client.
"""
