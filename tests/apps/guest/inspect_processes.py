"""What psutil says about this process, a child and the machine."""

import os
import socket
import subprocess
import tempfile
import threading
import time

import psutil


def await_status(process: psutil.Process, status: str) -> None:
    while process.status() != status:
        time.sleep(0.05)
    print("status:", status)


me = psutil.Process()
threading.Thread(target=threading.Event().wait, daemon=True).start()
print("threads:", me.num_threads(), len(me.threads()))
print("self:", me.name(), me.cmdline()[1:], me.cwd() == os.getcwd(), me.pid in psutil.pids())
print("memory:", me.memory_info().rss > 0, "[stack]" in [m.path for m in me.memory_maps()])
print("times:", sum(me.cpu_times()) < 600, abs(me.create_time() - time.time()) < 600)
with tempfile.NamedTemporaryFile() as file, socket.create_server(("127.0.0.1", 0)) as listener:
    print("open file:", file.name in [entry.path for entry in me.open_files()])
    print("sockets:", [(c.status, c.laddr == listener.getsockname()) for c in me.connections()])

with subprocess.Popen(["/usr/bin/sleep", "600"], env={"COLOUR": "green"}):
    (child,) = me.children()
    try:
        await_status(child, psutil.STATUS_SLEEPING)
        print("child:", child.exe(), child.cmdline(), child.environ(), child.num_fds())
        child.suspend()
        await_status(child, psutil.STATUS_STOPPED)
    finally:
        child.kill()
    await_status(child, psutil.STATUS_ZOMBIE)

print("machine:", psutil.cpu_count(), len(psutil.cpu_times(percpu=True)), me.cpu_affinity())
print("has memory:", psutil.virtual_memory().total > 0, "booted:", psutil.boot_time() < time.time())
print("loopback:", "127.0.0.1" in [entry.address for entry in psutil.net_if_addrs()["lo"]])
