"""Runs the command in this process, and makes small inputs for it."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from replayproof.main import main
from replays.engine.scenes.folders import scene_folders
from replays.engine.scenes.scene import open_scene, read_scene
from tests.portal.traces import spans


def chat(*turns):
    """Text alternates between person and agent. A tuple is a call: tool, arguments, result."""
    messages, roles = [], ["user", "assistant"]
    for turn in turns:
        if isinstance(turn, str):
            messages.append({"role": roles[0], "content": turn})
            roles.reverse()
            continue
        call = {"id": f"c{len(messages)}", "type": "function"}
        call["function"] = {"name": turn[0], "arguments": json.dumps(turn[1])}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": turn[2]})
    return {"messages": messages}


def otlp(*made):
    return spans.as_json(spans.request(*made)).decode()


def scene_in(folder):
    return read_scene(open_scene(folder))


def stored(folder, name):
    return json.loads((folder / name).read_bytes())


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


class Workspace:
    def __init__(self, outside, monkeypatch, capsys):
        self.outside, self._monkeypatch, self._capsys = outside, monkeypatch, capsys

    def run(self, *arguments):
        self._monkeypatch.setattr(sys, "argv", ["replayproof", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = self._capsys.readouterr()
        return SimpleNamespace(code=ended.value.code or 0, out=out, err=err)

    def json(self, *arguments, code=0):
        done = self.run(*arguments, "--json")
        assert done.code == code, done
        return json.loads(done.out)

    def file(self, *records):
        path = self.outside / "input.jsonl"
        path.write_text("".join((r if isinstance(r, str) else json.dumps(r)) + "\n" for r in records))
        return path

    def imports(self, records, *options):
        return self.json("import", "--offline", self.file(*records), *options)

    def refuses(self, records, *options):
        return self.json("import", "--offline", self.file(*records), *options, code=2)["error"]

    @property
    def folders(self):
        return scene_folders(Path())

    @property
    def folder(self):
        (only,) = self.folders
        return only

    @property
    def scene(self):
        return scene_in(self.folder)
