"""Finds the agent in a user's project, and writes the entry point that a replay starts.

`sources` lists the project's files. `python_agents` and `node_agents` look in them for the agents and tools
of the `frameworks`. They only read: none of the project's code is imported or run. `choice` picks one agent
or says why it cannot, and `writer` fills in that framework's template and lists what the user must still do.
"""
