from portal.core.connected import operations as connected
from portal.core.operations import invitations, keys, limits, members

__all__ = ["connected", "invitations", "keys", "limits", "members"]
