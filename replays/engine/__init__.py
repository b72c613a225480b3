"""The replay engine: it makes scenes from traces, plays them against an agent and reports the results.

It needs no Django, so the command and the portal's workers run the same code. In the order of the work:

- `importer/` turns recorded conversations into scenes, and `scenes/` reads and writes their folders.
- `trials/` plays one scene once and grades its checks. `agent/` starts the agent, and `sealing/` confines it.
- `fault_trials/` plays a scene again with one tool answer spoiled, and finds what the agent did about it.
- `trial_server/` is the local server that the agent talks to in a trial. It answers tool calls (`tools/`),
  model requests (`model_proxy/`) and Slack's API (`slack/`), and logs all that happens.
- `reports/` counts the results, compares them with a baseline, and writes text, HTML and JUnit XML.

`settings.py` is replayproof.yaml. `files.py` and `yaml_files.py` read and write the files on disk.
"""

# Where a user changes a setting. Messages that both the command and the portal show use this, not a flag.
WHERE_SET = "replayproof.yaml (on a portal's worker, agents.yaml)"
