"""`ray start` for a node that talks only to its cluster: start.py OWN_IP [OPTION...]."""

import sys
from pathlib import Path

from ray._private import ray_constants, services
from ray.scripts import scripts


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    address, *options = sys.argv[1:]
    # Without this file, the head asks the clouds' metadata services which of them it runs on.
    description = Path.home() / "ray_bootstrap_config.yaml"
    if not description.exists():
        description.write_text("{}\n")
    # The manifest's RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER would also stop this process from joining a
    # head. It is lifted here alone, and the address that Ray would then go and find is given.
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.get_node_ip_address = lambda _towards=None: address
    scripts.start(["--node-ip-address", address, "--disable-usage-stats", *options])


if __name__ == "__main__":
    main()
