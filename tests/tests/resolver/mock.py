"""Runs a command while a name server on loopback says that every name is 192.0.2.7."""

import socket
import subprocess
import sys
import threading

# The question's name, type A, class IN, no time to live, and four bytes.
RECORD = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton("192.0.2.7")


def serve(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        answers = int(question[-4:-2] == b"\0\1")
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, answers, 0, 0, 0, 0])
        server.sendto(header + question + RECORD * answers, client)


listener = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
listener.bind(("127.0.0.53", 53))
threading.Thread(target=serve, args=(listener,), daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
