"""Builds the exception for an injected fault, so that the agent's retry code catches it as in production.

The tool's real code does not run, so which library it would have used is unknown. The exception is therefore
an instance of the matching class of each HTTP library that the agent has imported.
"""

import sys
from collections.abc import Callable
from contextlib import suppress

from replayproof_sdk.errors import ToolError

# For each kind of fault: the exception's name, the built-in class, and the libraries' classes.
_CLASSES = {
    "timeout": (
        "ToolTimeout",
        TimeoutError,
        {
            "requests.exceptions": "ReadTimeout",
            "httpx": "ReadTimeout",
            "httpx2": "ReadTimeout",
            "urllib3.exceptions": "ReadTimeoutError",
            "aiohttp": "ServerTimeoutError",
        },
    ),
    "error": (
        "ToolUnavailable",
        ConnectionRefusedError,
        {
            "requests.exceptions": "ConnectionError",
            "httpx": "ConnectError",
            "httpx2": "ConnectError",
            "urllib3.exceptions": "HTTPError",
            "aiohttp": "ClientConnectionError",
            "urllib.error": "URLError",
        },
    ),
}
# What handlers and loggers read of those classes, whose own constructors are not called.
_ATTRIBUTES = {"request": None, "response": None, "url": None, "pool": None, "source": "injected"}


def injected_error(kind: str, message: str, raises: Callable[[str], BaseException] | None) -> BaseException:
    """A class in `raises` is mixed in too. A function there decides by itself, from the message."""
    own = raises(message) if raises else None
    if own is not None and not isinstance(raises, type):
        return own
    name, built_in, libraries = _CLASSES[kind]
    found = (getattr(sys.modules.get(module), name, None) for module, name in libraries.items())
    bases: list[type] = [type(own)] if own is not None else []
    for base in (*found, built_in, ToolError):
        # A class that cannot be combined with those before it is left out.
        with suppress(TypeError):
            if isinstance(base, type) and not any(issubclass(each, base) for each in bases):
                wider = [each for each in bases if not issubclass(base, each)]
                type(name, (*wider, base), {})
                bases = [*wider, base]
    fields = {"__init__": lambda *_: None, "__str__": lambda _: message, "__module__": "replayproof_sdk"}
    try:
        error: BaseException = type(name, tuple(bases), _ATTRIBUTES | {"reason": message} | fields)(message)
        error.args = (message,)
        vars(error).update(vars(own) if own is not None else {})
    except (TypeError, AttributeError):
        # The agent's own class cannot be extended, as when it is frozen.
        return own or built_in(message)
    return error
