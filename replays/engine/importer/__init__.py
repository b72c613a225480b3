"""`replayproof import`: make a scene from each recorded conversation.

`pipeline.py` reads the input twice. The first pass collects what all scenes share (tools, secrets and folder
names) and writes nothing, so bad input is refused before any file changes. The second pass writes each
scene's files, which `scene_files.py` composes.

Traces do not say everything. `effects.py` infers whether each tool reads or writes, `customer.py` writes the
customer's goal and facts, `writes.py` lists production's writes as a free check, and `questions.py` asks the
user for the rest.

A second import recognises a scene by its traces (`conversations.py`), and rewrites it only with --force.
provenance.json records what the import wrote, so whatever differs from that is the user's edit and stays.
"""
