"""Hand-written answers to tool calls that a scene did not record."""

from replays.engine.yaml_files import YamlSection


class Stub(YamlSection):
    tool: str
