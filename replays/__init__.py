"""Replays play recorded conversations, called scenes, against an agent again.

- `engine/` imports scenes, plays them and reports on them. It needs no Django, so the command uses it on a
  laptop and the portal uses it on its workers.
- `suites/` stores versioned sets of scenes in the portal.
- `executions/` has the portal's workers replay a suite, and shows every replay on pages and in the API.
- `uploads/` receives replays that ran on a client's machine.

Stored names are older than the glossary. The model `ReplayTest` and the fields `test` and `tests` mean a
scene within a replay, and `run_id` in a report is the id of a replay.
"""

FEATURES = ("executions", "suites", "uploads")
