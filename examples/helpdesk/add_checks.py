"""Copies the checks of checks.yaml into the scenes of the current folder. Run it after `replayproof import`.

In your own project, write a check straight into its scene.yaml. The example's scenes are not kept in git.
"""

import json
from pathlib import Path

from ruamel.yaml import YAML

CHECKS = Path(__file__).with_name("checks.yaml")


def add_checks(root: Path) -> int:
    """Returns how many were added. A check whose name a scene already has is left as it is there."""
    yaml = YAML()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    scenes = {
        trace_id: path.with_name("scene.yaml")
        for path in root.glob("scenes/from-traces/*/provenance.json")
        for trace_id in json.loads(path.read_bytes())["trace_ids"]
    }
    entries = YAML(typ="safe").load(CHECKS)["scenes"]
    if missing := [entry["trace_id"] for entry in entries if entry["trace_id"] not in scenes]:
        raise SystemExit(f"No scene here holds the trace {missing[0]}. Import the help-desk traces first.")
    added = 0
    for entry in entries:
        path = scenes[entry["trace_id"]]
        scene = yaml.load(path)
        names = {check["name"] for check in scene["checks"]}
        if new := [check for check in entry["checks"] if check["name"] not in names]:
            for check in reversed(new):
                scene["checks"].insert(0, check)
            yaml.dump(scene, path)
            added += len(new)
    return added


if __name__ == "__main__":
    print(f"Added {add_checks(Path.cwd())} checks.")
