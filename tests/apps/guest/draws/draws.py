"""Makes a ClientHello, takes a snapshot, and prints the random value of another."""

import multiprocessing  # noqa: F401 (it draws a key)
import os
import ssl
from contextlib import suppress


def hello() -> str:
    sent = ssl.MemoryBIO()
    client = context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="example.test")
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()[11:43].hex()


context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
hello()
with open("/dev/sedge/snapshot") as device:
    device.read()
os.kill(os.getpid(), 0)
print(hello())
