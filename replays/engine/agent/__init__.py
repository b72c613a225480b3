"""Starts and ends the processes of the agent under test.

`launcher` reads the agent's command, removes secrets from its environment, and starts it, either
afresh each time (cold) or as a fork of `forkserver`, which has already imported the agent's libraries (warm).
`supervisor` follows each process and copies its output to a file.

No process may outlive its trial. Each agent leads a session of its own and carries a random marker in its
environment, by which `process_tree` finds all its descendants. A watchdog process kills them if the replay
itself is killed.
"""
