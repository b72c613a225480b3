"""The frameworks that have an entry point, and how each shows in a project's code."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Framework:
    # Also the name of its template.
    key: str
    name: str
    # What `init` looks for, as an example for the user.
    example: str
    # Python only: the modules that it is imported from, and their callables that make an agent.
    modules: tuple[str, ...] = ()
    constructors: tuple[str, ...] = ()
    # A pattern for an agent that needs an object at each run, and the keyword that passes it.
    context: tuple[str, str] | None = None


LANGGRAPH = Framework(
    "langgraph",
    "LangGraph",
    "graph = builder.compile()",
    ("langgraph", "langchain.agents"),
    ("create_agent", "create_react_agent"),
    (r"\bcontext_schema\s*=", "context"),
)
PYDANTIC_AI = Framework(
    "pydantic-ai",
    "Pydantic AI",
    "agent = Agent(...)",
    ("pydantic_ai",),
    ("Agent",),
    (r"\bdeps_type\s*=", "deps"),
)
OPENAI_AGENTS = Framework(
    "openai-agents",
    "OpenAI Agents SDK",
    "agent = Agent(...)",
    ("agents",),
    ("Agent",),
    (r"\b(?:Agent|RunContextWrapper|ToolContext)\[(?!Any\]|None\])", "context"),
)
GOOGLE_ADK = Framework(
    "google-adk",
    "Google ADK",
    "root_agent = Agent(...)",
    ("google.adk",),
    ("Agent", "LlmAgent", "SequentialAgent", "ParallelAgent", "LoopAgent"),
)
VERCEL_AI = Framework(
    "vercel-ai",
    "Vercel AI SDK",
    "export const agent = new ToolLoopAgent(...), or "
    "export function answer(messages) { return generateText(...) }",
)
FRAMEWORKS = {each.key: each for each in (LANGGRAPH, PYDANTIC_AI, OPENAI_AGENTS, GOOGLE_ADK, VERCEL_AI)}


@dataclass(frozen=True, slots=True)
class FoundAgent:
    framework: Framework
    path: Path
    name: str
    # In Python, a function that makes the agent. With the Vercel AI SDK, one that answers the messages.
    is_function: bool = False

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


@dataclass(frozen=True, slots=True)
class UnwrappedTool:
    path: Path
    line: int
    name: str


@dataclass(slots=True)
class FrameworkUse:
    """What a project does with one framework."""

    files: list[Path] = field(default_factory=list)
    agents: list[FoundAgent] = field(default_factory=list)
    # The names that are given to another agent, as a handoff, a sub-agent or a tool.
    helpers: set[str] = field(default_factory=set)
    unwrapped: list[UnwrappedTool] = field(default_factory=list)
    has_wrapped: bool = False
