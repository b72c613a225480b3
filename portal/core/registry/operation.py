"""The base classes of operations, and the registry that lists them by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict

from portal.core.actors import Actor, ActorKind
from portal.core.registry.arguments import In
from portal.core.scopes import Scope
from replayproof.common.refusals import Refusal

Out = TypeVar("Out", bound=BaseModel)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a write would do. A token is good only while `before` and `proposed` stay the same."""

    before: dict[str, Any] | None
    proposed: dict[str, Any]
    # Sentences for the preview. They are not confirmed, so they may hold counts that keep changing.
    effects: list[str]


class ExpectedRefusal(str):
    """An effect that warns of a refusal. The API shows the sentence, and a page links to the remedy."""

    refusal: Refusal

    @classmethod
    def of(cls, refusal: Refusal) -> Self:
        effect = cls(f"As things stand, it would be refused with {refusal.code}. {refusal.message}")
        effect.refusal = refusal
        return effect


@dataclass(frozen=True)
class Later(Generic[Out]):
    """The part of a write that waits on something outside. It runs after the commit, with no lock held."""

    # What was begun, for the audit log.
    summary: str
    finish: Callable[[], Out | Refusal]
    # False if it only waits for someone else's work, which should not count towards the caller's daily limit.
    charged: bool = True


class Operation(ABC, Generic[In, Out]):
    """Subclasses describe themselves in their docstring, which API and CLI help show."""

    name: ClassVar[str]
    method: ClassVar[str]
    # The path under /api/v1. A `{field}` in it stands for that field of the input.
    route: ClassVar[str]
    # The words after `replayproof`; None for an operation with no command.
    command: ClassVar[str | None]
    scopes: ClassVar[tuple[Scope, ...]]
    actor_kinds: ClassVar[frozenset[ActorKind]] = frozenset(ActorKind)
    input: type[In]
    output: type[Out]

    def __init_subclass__(cls) -> None:
        """Take `input` and `output` from the base that the class names, such as `Read[Paged, Keys]`."""
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            if len(models := get_args(base)) == 2:
                cls.input, cls.output = models


class Read(Operation[In, Out]):
    method = "GET"
    # The fields that the CLI's table shows of a list.
    columns: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def read(self, actor: Actor, arguments: In) -> Out: ...


class Write(Operation[In, Out]):
    method = "POST"
    # Fields of the output that are shown once and never stored.
    secret_fields: ClassVar[tuple[str, ...]] = ()
    # False for writes that control access or spending, which a used-up operation limit must never block.
    limited: bool = True
    # False keeps `before` and `proposed` out of the audit log.
    audits_details: ClassVar[bool] = True

    def is_limited(self, arguments: In) -> bool:
        return self.limited

    @abstractmethod
    def plan(self, actor: Actor, arguments: In) -> Plan:
        """Check the request against what is stored. Changes nothing."""

    def illustrate(self, actor: Actor, arguments: In) -> dict[str, Any]:
        """Extra details for the preview only, which are too slow or change too often to be confirmed."""
        return {}

    def outline(self, actor: Actor, arguments: In) -> Plan | None:
        """The preview for a caller without `traces:read`, if `plan` or `illustrate` reveals trace content.

        A preview leaves no audit row, so neither this nor its refusals may depend on a trace's content.
        What `plan` and `illustrate` would refuse is then refused at the confirmation, where it is audited.
        """
        return None

    @abstractmethod
    def apply(self, actor: Actor, arguments: In) -> Out | Refusal | Later[Out]:
        """Runs with the project locked. Return a refusal to keep what was written; raise one to undo it."""

    def recover(self, actor: Actor, arguments: In) -> Out | Refusal:
        """Answer a repeated confirmation whose `Later` began but left no receipt. It must start no work."""
        raise NotImplementedError

    @abstractmethod
    def summarise(self, arguments: In, receipt: Out) -> str:
        """One sentence in the past tense, for the audit log."""

    def summary_for(self, reader: Actor, summary: str) -> str:
        """A stored summary, as this reader may see it."""
        return summary


OPERATIONS: dict[str, Operation[Any, Any]] = {}

OperationClass = TypeVar("OperationClass", bound=type[Operation[Any, Any]])


def register(operation: OperationClass) -> OperationClass:
    OPERATIONS[operation.name] = operation()
    return operation


class ForAdmins:
    """Mixed into the operations on people, keys and the audit log, which no key may call."""

    scopes: ClassVar[tuple[Scope, ...]] = (Scope.PROJECT_ADMIN,)
    limited = False
    actor_kinds = frozenset({ActorKind.PERSON, ActorKind.OPERATOR})


class FromRow(BaseModel):
    model_config = ConfigDict(from_attributes=True)
