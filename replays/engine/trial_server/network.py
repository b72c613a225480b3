"""Ends a trial whose agent connects outside it. The SDKs report each such connection."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase

from replays.engine import WHERE_SET
from replays.engine.trial_server.http import AgentRequest, ServiceResponse, error_response, json_response
from replays.engine.trial_server.log import Fault, TrialLog

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def answer_connection(log: TrialLog, allowed: Sequence[str], request: AgentRequest) -> ServiceResponse:
    fields = request.json()
    host, port = str(fields.get("host"))[:255].lower(), str(fields.get("port") or "")[:20]
    hosts = _LOOPBACK if host in _LOOPBACK else (host,)
    spellings = [*hosts, *(f"{each}:{port}" for each in hosts)]
    if any(fnmatchcase(spelling, pattern.lower()) for spelling in spellings for pattern in allowed):
        return json_response({})
    address = json.dumps(f"{host}:{port}" if port else host)
    message = (
        f"The agent tried to reach {address}, where the trial cannot see whether a call fails. If that is "
        "its model, have the client read OPENAI_BASE_URL. To reach it for real, add this line to "
        f"{WHERE_SET}: network: {{allow: [{address}]}}"
    )
    log.spoil(fault := Fault("harness", "network_not_allowed", message))
    return error_response(403, fault.code, fault.message)
