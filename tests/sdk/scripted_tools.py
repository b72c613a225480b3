"""A scripted tool service on a real trial server: it notes each request and gives the answers queued."""

import socket
import time

from replays.engine.trial_server.http import ServiceResponse, json_response


class ScriptedTools:
    def __init__(self):
        self.url = ""
        self.requests = []
        self.answers = {"call": [], "next": [], "reply": []}

    def __call__(self, request):
        document = request.json()
        self.requests.append((request.path, document))
        if queued := self.answers.get(request.path):
            answer = queued.pop(0)
        else:
            echo = {"source": "replayed", "result": document.get("arguments")}
            answer = {"call": echo, "next": {"done": True}, "reply": {"more": False}}.get(request.path, {})
        if callable(answer):
            return answer(request)
        return answer if isinstance(answer, ServiceResponse) else json_response(answer)

    def will_answer(self, *answers):
        self.answers["call"] += answers

    def will_replay(self, *results):
        self.will_answer(*({"source": "replayed", "result": result} for result in results))

    def will_say(self, *texts):
        """A persistent conversation, in which the customer sends these."""
        for count in range(1, len(texts) + 1):
            messages = [{"role": "user", "content": text, "user": "U1"} for text in texts[:count]]
            self.answers["next"].append({"messages": messages})
            self.answers["reply"].append({"more": True})

    def sent(self, route):
        return [document for path, document in self.requests if path == route]


def raw(data):
    """Writes these bytes past the server, and closes the connection."""

    def write(request):
        with request.connection.get_extra_info("socket").dup() as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_RDWR)
        return silence(request)

    return write


def silence(request):
    while not request.is_disconnected():
        time.sleep(0.005)
    return ServiceResponse()


# No answer here may let a real body run, or pass for a result.
NONSENSE = [
    ServiceResponse(b"<html>"),
    ServiceResponse(b"[]"),
    ServiceResponse(b"\xff"),
    ServiceResponse(b'{"source": "ran", "call": 1}', 500),
    {},
    {"result": 1},
    {"source": "replayed"},
    {"source": "ran"},
    {"source": "ran", "result": 1},
    raw(b""),
    raw(b"hello\r\n\r\n"),
    raw(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"source": "ran", "call": 1}'),
]
