"""Finds the Vercel AI SDK's agents and tools in TypeScript and JavaScript files, by their usual spellings."""

import re
from collections.abc import Mapping
from pathlib import Path

from replays.engine.entry_points.frameworks import VERCEL_AI, FoundAgent, FrameworkUse, UnwrappedTool
from replays.engine.entry_points.sources import NODE, read_source

NEWEST_VERSION = 7

_NAME = r"[A-Za-z_$][\w$]*"
_IMPORT = re.compile(r"""\b(?:from\s*|require\()["']ai["']""")
_COMMENT = re.compile(r"(?m)^[ \t]*(?://|/?\*).*")
_AGENT = re.compile(
    rf"(?m)^(?:export )?(?:const|let) ({_NAME})[^=\n]*=\s*new (?:ToolLoop|Experimental_)?Agent\b"
)
# A function whose one parameter is the messages, up to the brace that closes it at the start of a line.
_FUNCTION = re.compile(
    rf"(?m)^(?:export )?(?:(?:async )?function ({_NAME})|const ({_NAME}) = (?:async )?)"
    r"\(\s*messages\b[^,()]*\)(.*\n(?:[ \t].*\n|\n)*)"
)
_GENERATES = re.compile(r"(?:return|=>)\s+(?:await )?(?:generateText|streamText)\(")
_TOOL = re.compile(rf"(?<![\w$])({_NAME})\s*[:=]\s*(?:tool|dynamicTool)\(")


def vercel_use(sources: Mapping[Path, str]) -> FrameworkUse:
    use = FrameworkUse()
    texts = {path: _COMMENT.sub("", text) for path, text in sources.items() if path.suffix in NODE}
    for path, text in texts.items():
        if not _IMPORT.search(text):
            continue
        use.files.append(path)
        agents = [FoundAgent(VERCEL_AI, path, name) for name in _AGENT.findall(text)]
        agents += [
            FoundAgent(VERCEL_AI, path, declared or assigned, is_function=True)
            for declared, assigned, body in _FUNCTION.findall(text)
            if _GENERATES.search(body)
        ]
        use.agents += [agent for agent in agents if exports(text, agent.name)]
        use.unwrapped += [
            UnwrappedTool(path, text.count("\n", 0, found.start()) + 1, found[1])
            for found in _TOOL.finditer(text)
        ]
    # Tools are wrapped as one object, often in another file than their own.
    if any("wrapTools(" in text for text in texts.values()):
        use.has_wrapped, use.unwrapped = True, []
    return use


def ai_version(path: Path) -> int:
    """The major version of `ai` that the file gets: the installed one, or else the one that is asked for."""
    for file, key in (("node_modules/ai/package.json", "version"), ("package.json", "ai")):
        for folder in path.absolute().parents:
            if found := re.search(rf'"{key}"\s*:\s*"[~^=>v ]*(\d{{1,4}})', read_source(folder / file) or ""):
                return int(found[1])
    return NEWEST_VERSION


def exports(text: str, name: str) -> bool:
    declared = r"(?:const|let|var|(?:async )?function) |\{[^{}]*?(?<![\w$])"
    return bool(re.search(rf"\bexport (?:{declared}){re.escape(name)}(?![\w$]| as )", text))
