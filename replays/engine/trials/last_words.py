"""Finds the line of a crashed agent's output that says why it crashed, or that it met an error."""

import re

_NODE_VERSION = re.compile(r"Node\.js v\d+\.\d+\.\d+")
_TRACEBACK = "Traceback (most recent call last):"
_UNDERLINE = re.compile(r"\s*\^+\s*")
# The frames of an error's cause are indented further.
_FRAME = "    at "
_ERROR = re.compile(r"\S{0,100}(?:Error|Exception)\b|\w{1,100} \[\w{1,100}\]: ")
_LOGGED_ERROR = re.compile("error|exception", re.IGNORECASE)


def last_words(output: str) -> str | None:
    """Python prints its error after the stack. Node prints it before the stack, its fields and a version."""
    lines = [line for line in output.splitlines() if line.strip()]
    # Only a launcher such as npm prints anything after the version.
    versions = [at for at, line in enumerate(lines) if _NODE_VERSION.fullmatch(line)]
    if versions:
        lines = lines[: versions[-1]] or lines
        if underlines := [at for at, line in enumerate(lines[:-1]) if _UNDERLINE.fullmatch(line)]:
            return lines[underlines[-1] + 1]
    frames = [at for at, line in enumerate(lines) if line.startswith(_FRAME)]
    # An agent may also print the error itself and then exit.
    if frames and (versions or frames[-1] == len(lines) - 1 or lines[-1] == "}"):
        return next(filter(_ERROR.match, reversed(lines[: frames[-1]])), lines[-1])
    if starts := [at for at, line in enumerate(lines) if line == _TRACEBACK]:
        error = next((line for line in lines[starts[-1] + 1 :] if not line.startswith(" ")), lines[-1])
        # What follows may be a note on the error, such as LangGraph's, or a later cause of the exit.
        return error if error == lines[-1] else f"{error[:200]} … {lines[-1].strip()}"
    return lines[-1] if lines else None


def last_error(output: str) -> str | None:
    """The last error with a stack, from an agent that logged it and went on."""
    found, header, in_traceback = None, None, False
    for line in output.splitlines():
        if line.startswith(_FRAME):
            found = header or found
        elif line.strip() and not line.startswith(" "):
            if in_traceback:
                found = line
            # An error's message may have several lines.
            elif _LOGGED_ERROR.search(line[:300]):
                header = line
            in_traceback = line == _TRACEBACK
    return found and " ".join(found.split())
