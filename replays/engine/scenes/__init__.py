"""The format of scenes on disk. A scene is a folder in scenes/from-traces/ with five files:

- scene.yaml is the file that people edit. It has the customer or task, the checks and the tools.
- observations.jsonl has production's tool calls, which answer the agent's calls in a trial.
- production.jsonl has production's runs and model calls.
- production.json has production's result on each check.
- provenance.json says which traces the scene came from, and what the import inferred.

Two parts of scene.yaml have their own modules: `stubs.py`, and the check of the writes in `writes.py`.

The tools' descriptions and schemas are stored once for all scenes, in scenes/tools.json.

A user's edit must never be lost. A rewrite survives being killed at any step, and every file that it replaces
is first copied to .replayproof/replaced/. Nothing is written through a symbolic link.
"""
