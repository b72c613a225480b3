"""What to tell a caller who asked for a route that does not exist."""

from portal.core.registry.operation import OPERATIONS
from portal.site.rest.openapi import plain_route


def route_hint(path: str) -> str:
    routes = [(operation.method, plain_route(operation)) for operation in OPERATIONS.values()]
    shared = {route: _shared_segments(path, route) for _, route in routes}
    most = max(shared.values())
    nearest = [f"{method} {route}" for method, route in routes if shared[route] == most]
    listed = "The routes are listed at /api/v1/docs."
    return f"Did you mean {' or '.join(nearest)}? {listed}" if len(nearest) <= 5 else listed


def _shared_segments(path: str, route: str) -> int:
    count = 0
    for given, wanted in zip(path.rstrip("/").split("/"), route.split("/"), strict=False):
        if given != wanted and not wanted.startswith("{"):
            break
        count += 1
    return count
