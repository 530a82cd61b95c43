"""Tells each client how many there have been, and the port that it sees itself at."""

import itertools
import socket
import sys

server = socket.create_server(("", int(sys.argv[1])))
print("ready", flush=True)
for count in itertools.count(1):
    with server.accept()[0] as client:
        client.sendall(f"{count}@{client.getsockname()[1]}\n".encode())
