from typing import ClassVar

from portal.core.actors import ActorKind
from portal.core.scopes import Scope


class ForAdmins:
    """Mixed into the operations on people, keys and the audit log, which no key may call."""

    scopes: ClassVar[tuple[Scope, ...]] = (Scope.PROJECT_ADMIN,)
    limited = False
    actor_kinds = frozenset({ActorKind.PERSON, ActorKind.OPERATOR})
