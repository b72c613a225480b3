"""A function's parameters, and a call's values by name."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FUNCTION: "Any" = type(lambda: None)
FUNCTION_KINDS = {"function", "method", "builtin_function_or_method", "partial", "_lru_cache_wrapper"}
# Flags of a code object, as `inspect` names them.
CO_VARARGS, CO_VARKEYWORDS, CO_GENERATOR, CO_COROUTINE, CO_ASYNC_GENERATOR = 4, 8, 32, 128, 512


def layers(function: "Any") -> "list[Any]":
    """The callable, then what each decorator, partial or bound method leads to."""
    found = [function]
    while len(found) < 100:
        inner = (getattr(found[-1], name, None) for name in ("__func__", "__wrapped__", "func"))
        if (following := next(filter(callable, inner), None)) is None:
            break
        found.append(following)
    return found


def flags(function: object) -> int:
    return function.__code__.co_flags if isinstance(function, FUNCTION) else 0


class Signature:
    def __init__(self, function: "Any") -> None:
        self.positional: list[str] = []
        self.by_keyword: list[str] = []
        # The names of `*args` and `**kwargs`.
        self.rest: str | None = None
        self.more: str | None = None
        self.defaults: dict[str, Any] = {}
        self.hints: dict[str, Any] = {}
        if type(function) is FUNCTION and not {"__wrapped__", "__signature__"} & vars(function).keys():
            self._read_code(function)
        else:
            self._inspect(function)
        self.names = list(dict.fromkeys(self.positional + self.by_keyword))

    def bind(
        self, tool: str, args: "tuple[Any, ...]", kwargs: "dict[str, Any]"
    ) -> "tuple[dict[str, Any], dict[str, Any]]":
        """The values given for parameters, and those for `**kwargs`. Refuses what Python would refuse."""
        given, extra = dict(zip(self.positional, args, strict=False)), {}
        if len(args) > len(self.positional):
            if self.rest is None:
                raise TypeError(
                    f"{tool}() takes {len(self.positional)} positional arguments, not {len(args)}"
                )
            given[self.rest] = args[len(self.positional) :]
        for name, value in kwargs.items():
            if name in self.by_keyword:
                if name in given:
                    raise TypeError(f"{tool}() got multiple values for argument {name!r}")
                given[name] = value
            elif self.more:
                extra[name] = value
            else:
                raise TypeError(f"{tool}() got an unexpected keyword argument {name!r}")
        return given, extra

    def _read_code(self, function: "Any") -> None:
        code = function.__code__
        count = code.co_argcount + code.co_kwonlyargcount
        self.positional = list(code.co_varnames[: code.co_argcount])
        self.by_keyword = list(code.co_varnames[code.co_posonlyargcount : count])
        self.rest = code.co_varnames[count] if code.co_flags & CO_VARARGS else None
        self.more = code.co_varnames[count + bool(self.rest)] if code.co_flags & CO_VARKEYWORDS else None
        self.defaults = dict(zip(self.positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        self.defaults |= function.__kwdefaults__ or {}
        self.hints = function.__annotations__

    def _inspect(self, function: "Any") -> None:
        import inspect

        signature = inspect.signature(function)
        for name, parameter in signature.parameters.items():
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                self.positional.append(name)
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                self.by_keyword.append(name)
            if parameter.kind is parameter.VAR_POSITIONAL:
                self.rest = name
            if parameter.kind is parameter.VAR_KEYWORD:
                self.more = name
            if parameter.default is not parameter.empty:
                self.defaults[name] = parameter.default
            if parameter.annotation is not parameter.empty:
                self.hints[name] = parameter.annotation
        if signature.return_annotation is not signature.empty:
            self.hints["return"] = signature.return_annotation
