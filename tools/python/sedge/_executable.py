"""Finds the `sedge` executable."""

import os
import shutil
import sysconfig
from pathlib import Path

from ._errors import SedgeError


def executable() -> str:
    """The `sedge` that sandboxes run under: `$SEDGE`, or else the one that came with the wheel."""
    if chosen := os.environ.get("SEDGE"):
        return chosen
    packages = Path(__file__).absolute().parent.parent
    # As under `pip install --target`, and as in PREFIX/lib/python3.12/site-packages.
    prefixes = [packages, *(packages.parents[2:3] if packages.name.endswith("-packages") else [])]
    places = [*(os.fspath(prefix / "bin") for prefix in prefixes), sysconfig.get_path("scripts")]
    for place in places:
        if found := shutil.which(os.path.join(place, "sedge")):
            return found
    raise SedgeError(
        f"there is no sedge in {' or '.join(places)}; install the wheel, or name one in $SEDGE"
    )
