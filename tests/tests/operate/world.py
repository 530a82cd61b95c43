"""Runs a command beside a name server, and TCP servers that tell the address that was reached."""

import socket
import subprocess
import sys
import threading

NAMES = {
    "files.test": "192.0.2.7",
    "a.b.cdn.test": "192.0.2.8",
    "other.test": "192.0.2.9",
    "inner.test": "10.1.1.1",
    "home.test": "127.0.0.1",
}


def resolve(server: socket.socket) -> None:
    while True:
        query, client = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        name = "".join(chr(byte) if byte > 32 else "." for byte in question[1:-5])
        with open("asked", "a") as log:
            print(name, file=log)
        record = b""
        if name in NAMES and question[-4:-2] == b"\0\1":
            record = bytes.fromhex("c00c 0001 0001 00000000 0004") + socket.inet_aton(NAMES[name])
        flags = 0x80 if name in NAMES else 0x83
        header = query[:2] + bytes([0x81, flags, 0, 1, 0, bool(record), 0, 0, 0, 0])
        server.sendto(header + question + record, client)


def answer(server: socket.socket) -> None:
    while True:
        with server.accept()[0] as client:
            client.sendall("{}:{}\n".format(*client.getsockname()).encode())


names = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
names.bind(("127.0.0.53", 53))
threading.Thread(target=resolve, args=(names,), daemon=True).start()
for port in 8001, 8002:
    threading.Thread(target=answer, args=(socket.create_server(("", port)),), daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
