from portal.core.queries import administration, limits

__all__ = ["administration", "limits"]
