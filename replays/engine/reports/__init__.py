"""Count a replay's results, compare them with a baseline, and write the reports.

`summary.py` counts one replay, and `fault_summary.py` its fault trials. `comparison.py` compares two replays
on the yes-or-no outcomes that `measures.py` defines, and says which changes are more than chance.
`baseline.py` saves the replay to compare with.

The two results are pydantic models, which `--json` and the portal's API return as they are. `text.py`,
`report_files.py` and the pages only format them, with the sentences in `wording.py`, so none can disagree.

The JSON field names are older than the glossary: `tests` are scenes, and `run_id` is the id of a replay.
"""
