from portal.core.operations import invitations, keys, members

__all__ = ["invitations", "keys", "members"]
