from portal.core.models.access import ApiKey, Invitation, Membership, SignInLink
from portal.core.models.ledger import AuditEntry, Receipt
from portal.core.models.project import AppendOnly, Project, ProjectOwned
from portal.core.models.user import User

__all__ = [
    "ApiKey",
    "AppendOnly",
    "AuditEntry",
    "Invitation",
    "Membership",
    "Project",
    "ProjectOwned",
    "Receipt",
    "SignInLink",
    "User",
]
