"""Functions that look like a tool to whatever inspects them, and only pass their arguments on."""

from replayproof_sdk.signature import CO_COROUTINE, FUNCTION, Signature, flags

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_TARGET = "_replayproof_target"


def is_forwarder(function: "Any") -> bool:
    return _TARGET in function.__code__.co_varnames


def point_at(target: "Any", function: "Any") -> None:
    """Replaces the function's code, so that whoever already holds it reaches `target`."""
    code = function.__code__
    bare = FUNCTION(code, {}, None, None, function.__closure__)
    function.__code__ = _code(target, Signature(bare), function, flags(function), len(code.co_freevars))


def forwarder(target: "Any", signature: Signature, innermost: "Any") -> "Any":
    """What `__wrapped__` leads to. Frameworks read its signature, globals and source, and some call it."""
    like = innermost if type(innermost) is FUNCTION else target
    function = FUNCTION(_code(target, signature, like, flags(target), 0), like.__globals__)
    positional, defaults = signature.positional, signature.defaults
    function.__defaults__ = tuple(defaults[name] for name in positional if name in defaults) or None
    function.__kwdefaults__ = {name: defaults[name] for name in defaults if name not in positional} or None
    function.__annotations__ = dict(signature.hints)
    function.__name__, function.__qualname__ = target.__name__, target.__qualname__
    function.__module__, function.__doc__ = target.__module__, target.__doc__
    return function


def _code(target: "Any", signature: Signature, like: "Any", kind: int, cell_count: int) -> "CodeType":
    positional, rest = signature.positional, [f"*{signature.rest}"] if signature.rest else []
    keywords = [name for name in signature.by_keyword if name not in positional]
    more = [f"**{signature.more}"] if signature.more else []
    unnamed = sum(name not in signature.by_keyword for name in positional)
    parameters = [*positional[:unnamed], *["/"][:unnamed], *positional[unnamed:]]
    parameters += [*(rest or ["*"][: len(keywords)]), *keywords, *more]
    arguments = [*positional, *rest, *(f"{name}={name}" for name in keywords), *more]
    # A function accepts only code with as many free variables as its closure has.
    cells = "".join(f"_replayproof_cell{number}, " for number in range(cell_count))
    prefix, wait = ("async ", "await ") if kind & CO_COROUTINE else ("", "")
    namespace: dict[str, Any] = {}
    exec(
        f"def enclosing({cells}):\n"
        f"    {prefix}def forward({', '.join(parameters)}): "
        f"{_TARGET} = {_TARGET!r}; return {wait}{_TARGET}({', '.join(arguments)}); ({cells})\n"
        f"    return forward\n",
        namespace,
    )
    code: CodeType = namespace["enclosing"](*range(cell_count)).__code__
    source = like.__code__
    # The target is a constant, since the function's globals, closure and defaults all stay the tool's own.
    return code.replace(
        co_consts=tuple(target if constant == _TARGET else constant for constant in code.co_consts),
        co_filename=source.co_filename,
        co_firstlineno=source.co_firstlineno,
        co_name=source.co_name,
    )
