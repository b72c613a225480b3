"""Finds the agents and tools in Python files, from their syntax trees."""

import ast
import keyword
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.entry_points.frameworks import (
    FRAMEWORKS,
    LANGGRAPH,
    FoundAgent,
    Framework,
    FrameworkUse,
    UnwrappedTool,
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WRAPPER = "replayproof_sdk.tool"
_TOOL_DECORATORS = {"tool", "tool_plain", "function_tool"}
_TAKE_TOOLS = {"Tool", "FunctionTool", "function_tool", "from_function", "ToolNode", "bind_tools"}


class PythonModule:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text)
        # The dotted name behind each imported one.
        self.imported: dict[str, str] = {}
        self.imports: set[str] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    first = alias.name.partition(".")[0]
                    self.imported[alias.asname or first] = alias.name if alias.asname else first
                    self.imports.add(alias.name)
            elif isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    dotted = f"{'.' * node.level}{node.module or ''}.{alias.name}"
                    self.imported[alias.asname or alias.name] = dotted
                    self.imports.add(dotted)

    def dotted(self, node: ast.expr) -> str:
        """What an expression names or calls, such as `agents.Agent` for `Agent[Shop](...)`."""
        match node:
            case ast.Name(id=name):
                return self.imported.get(name, name)
            case ast.Attribute(value=owner, attr=name):
                return f"{self.dotted(owner)}.{name}"
            case ast.Call(func=inner) | ast.Subscript(value=inner):
                return self.dotted(inner)
        return ""

    def last_name(self, node: ast.expr) -> str:
        return self.dotted(node).rpartition(".")[2]

    def makes_agent(self, node: ast.AST, framework: Framework) -> bool:
        if not isinstance(node, ast.Call):
            return False
        dotted = self.dotted(node).removesuffix(".with_config")
        name = dotted.rpartition(".")[2]
        if framework is LANGGRAPH and name == "compile":
            builders = {
                target
                for target, value in _assignments(ast.walk(self.tree))
                if "StateGraph" in self.dotted(value).split(".")
            }
            return "StateGraph" in dotted.split(".") or dotted.partition(".")[0] in builders
        return name in framework.constructors and _is_from(dotted, framework)


class PythonProject:
    def __init__(self, sources: Mapping[Path, str]) -> None:
        self._sources = {path: text for path, text in sources.items() if path.suffix == ".py"}
        self._modules: dict[Path, PythonModule | None] = {}
        # Files that mention a framework or one of its tools, and that this Python cannot parse.
        self.unreadable: list[Path] = []

    def uses(self) -> dict[Framework, FrameworkUse]:
        found = {framework: self._use(framework) for framework in FRAMEWORKS.values() if framework.modules}
        return {framework: use for framework, use in found.items() if use.files}

    def defines(self, path: Path, name: str) -> bool:
        """Whether the name may be imported from the file. One that cannot be parsed gets the benefit."""
        if not (module := self._parsed(path)):
            return True
        assigned = (target for target, _ in _assignments(_at_import(module.tree.body)))
        return name in module.imported or name in assigned

    def import_of(self, path: Path) -> tuple[Path, str]:
        """The folder that must be on `sys.path`, and the module's name from there."""
        parts = [*path.parent.parts, *([] if path.stem == "__init__" else [path.stem])]
        is_relative = re.search(r"(?m)^\s*from\s+\.", self._sources[path])
        # The outermost folder that is a package, or that the project imports as one.
        start = next(
            (i for i in range(len(path.parts) - 1) if self._is_package(Path(*parts[: i + 1]))),
            len(parts) - (2 if is_relative else 1),
        )
        if start < 0 or not all(p.isidentifier() and not keyword.iskeyword(p) for p in parts[start:]):
            advice = "Run `replayproof init` in the folder above its package, or give it a name that can be."
            raise Refusal("agent_not_importable", f"{path} cannot be imported from this folder. {advice}")
        return Path(*parts[:start]), ".".join(parts[start:])

    def _is_package(self, folder: Path) -> bool:
        if not folder.name.isidentifier():
            return False
        imported = re.compile(rf"(?m)^\s*(?:from|import)\s+{folder.name}\.")
        return folder / "__init__.py" in self._sources or any(map(imported.search, self._sources.values()))

    def _mentioning(self, pattern: str) -> Iterator[PythonModule]:
        for path, text in self._sources.items():
            if re.search(pattern, text) and (module := self._parsed(path)):
                yield module

    def _parsed(self, path: Path) -> PythonModule | None:
        if path not in self._modules:
            try:
                self._modules[path] = PythonModule(path, self._sources[path])
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                self._modules[path] = None
                self.unreadable.append(path)
        return self._modules[path]

    def _use(self, framework: Framework) -> FrameworkUse:
        use, offered = FrameworkUse(), set[str]()
        firsts = "|".join(name.partition(".")[0] for name in framework.modules)
        for module in self._mentioning(rf"\b(?:from|import)\s+(?:{firsts})\b"):
            if self._is_shadowed(framework, module) or not any(
                _is_from(n, framework) for n in module.imports
            ):
                continue
            use.files.append(module.path)
            use.agents += _agents_in(module, framework)
            use.helpers.update(_helpers_in(module, framework))
            offered.update(_offered_in(module))
        if use.files:
            # A list of tools is often in a file that imports no framework.
            for module in self._mentioning(r"(?im)^\w*tools\b"):
                offered.update(_offered_in(module))
            self._find_tools(use, offered)
        return use

    def _is_shadowed(self, framework: Framework, module: PythonModule) -> bool:
        """Many a project has a package of its own that is called `agents`."""
        return any(
            folder / own in self._sources
            for folder in module.path.parents
            if folder / "__init__.py" not in self._sources
            for own in (f"{framework.modules[0]}.py", f"{framework.modules[0]}/__init__.py")
        )

    def _find_tools(self, use: FrameworkUse, offered: set[str]) -> None:
        defined = "".join(rf"|\bdef {name}\b" for name in offered)
        for module in self._mentioning(rf"@[\w.]*tool(?:_plain)?\b{defined}"):
            for node in ast.walk(module.tree):
                if not isinstance(node, _Function):
                    continue
                if _WRAPPER in map(module.dotted, node.decorator_list):
                    use.has_wrapped = True
                elif node.name in offered or _TOOL_DECORATORS & set(
                    map(module.last_name, node.decorator_list)
                ):
                    use.unwrapped.append(UnwrappedTool(module.path, node.lineno, node.name))


def _is_from(dotted: str, framework: Framework) -> bool:
    return any(f"{dotted}.".startswith(f"{module}.") for module in framework.modules)


def _at_import(body: list[ast.stmt]) -> Iterator[ast.AST]:
    """The statements that run when the module is imported."""
    for node in body:
        yield node
        if isinstance(node, ast.If | ast.Try):
            is_main = isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
            yield from _at_import([*([] if is_main else node.body), *node.orelse])


def _assignments(nodes: Iterator[ast.AST]) -> Iterator[tuple[str, ast.expr]]:
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            yield from ((target.id, node.value) for target in targets if isinstance(target, ast.Name))


def _agents_in(module: PythonModule, framework: Framework) -> list[FoundAgent]:
    factories = {
        node.name: node.args
        for node in module.tree.body
        if isinstance(node, ast.FunctionDef) and _returns_agent(node, module, framework)
    }
    names = (
        name
        for name, value in _assignments(_at_import(module.tree.body))
        if module.makes_agent(value, framework)
        or (isinstance(value, ast.Call) and module.dotted(value) in factories)
    )
    return [FoundAgent(framework, module.path, name) for name in dict.fromkeys(names)] + [
        FoundAgent(framework, module.path, name, is_function=True)
        for name, takes in factories.items()
        if len(takes.posonlyargs + takes.args) == len(takes.defaults) and all(takes.kw_defaults)
    ]


def _returns_agent(function: ast.FunctionDef, module: PythonModule, framework: Framework) -> bool:
    made = {name for name, value in _assignments(ast.walk(function)) if module.makes_agent(value, framework)}
    returned = (node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value)
    return any(module.makes_agent(value, framework) or module.dotted(value) in made for value in returned)


def _helpers_in(module: PythonModule, framework: Framework) -> Iterator[str]:
    for node in ast.walk(module.tree):
        if not isinstance(node, ast.Call):
            continue
        if module.makes_agent(node, framework) or module.last_name(node) == "add_node":
            for given in (*node.args, *(each.value for each in node.keywords)):
                yield from (module.last_name(n) for n in ast.walk(given) if isinstance(n, ast.Name))


def _offered_in(module: PythonModule) -> Iterator[str]:
    """The names in lists of tools. Those that are no function of the project are never found."""
    lists = [value for name, value in _assignments(ast.walk(module.tree)) if name.lower().endswith("tools")]
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Call):
            lists += [each.value for each in node.keywords if each.arg == "tools"]
            name = module.last_name(node)
            if name in _TAKE_TOOLS:
                lists += [*node.args[:1], *(each.value for each in node.keywords if each.arg == "func")]
            elif name in LANGGRAPH.constructors:
                lists += node.args[1:2]
    for value in lists:
        items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
        yield from (module.last_name(item) for item in items if isinstance(item, ast.Name | ast.Attribute))
