from portal.core.operations import invitations, keys, limits, members

__all__ = ["invitations", "keys", "limits", "members"]
