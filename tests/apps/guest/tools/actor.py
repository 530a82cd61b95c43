"""Attaches memray to a Ray actor while that runs, and prints who has allocated."""

import ctypes
import os
import subprocess
import sys

import memray
import ray

PR_SET_PTRACER = 0x59616D61


@ray.remote
class Hoarder:
    def pid(self) -> int:
        # A host with Yama would let only a parent attach.
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)
        return os.getpid()

    def hoard(self) -> int:
        return len(bytearray(5_000_000))


ray.init(
    num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1"
)
actor = Hoarder.remote()
pid, profile = str(ray.get(actor.pid.remote())), os.path.abspath("profile")
busy = [actor.hoard.remote() for _ in range(200)]
subprocess.run([sys.executable, "-m", "memray", "attach", "-o", profile, pid], check=True)
ray.get([*busy, actor.hoard.remote()])
subprocess.run([sys.executable, "-m", "memray", "detach", pid], check=True)
large = (
    one for one in memray.FileReader(profile).get_allocation_records() if one.size >= 5_000_000
)
print("allocated by", {frame[0] for one in large for frame in one.stack_trace()[:1]})
print("the actor goes on:", ray.get(actor.hoard.remote()))
