"""Runs a command in a new network namespace, with a name server and a service, and prints what they saw.

The namespace has nothing else, so a look-up that slipped past the seal could not leave the machine.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

from replays.engine.sealing.names import answer_query, read_query

SET_FLAGS, UP = 0x8914, 1
asked, connected = [], []


def look_up(name):
    asked.append(name)
    return ["127.0.0.2"] if name in ("vectors.internal", "openrouter.ai") else []


def serve_names():
    while True:
        query, sender = names.recvfrom(4096)
        names.sendto(answer_query(read_query(query), look_up), sender)


def serve():
    while True:
        connected.append(service.accept()[0].getsockname()[1])


names = socket.socket(type=socket.SOCK_DGRAM)
fcntl.ioctl(names, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
names.bind(("127.0.0.1", 53))
service = socket.create_server(("127.0.0.2", 6333))
Path("resolv.conf").write_text("nameserver 127.0.0.1\nsearch office.internal\noptions ndots:5\n")
subprocess.run(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"], check=True)
for target in (serve_names, serve):
    threading.Thread(target=target, daemon=True).start()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=False)
print(json.dumps({"run": json.loads(done.stdout), "asked": sorted(set(asked)), "connected": connected}))
