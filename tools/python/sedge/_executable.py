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
    # As in PREFIX/lib/python3.12/site-packages, and as under `pip install --target`.
    prefix = packages.parents[2] if packages.name.endswith("-packages") else packages
    found = shutil.which(prefix / "bin/sedge") or shutil.which(
        "sedge", path=sysconfig.get_path("scripts")
    )
    if found is None:
        raise SedgeError(
            f"there is no sedge in {prefix / 'bin'}; install the wheel, or name one in $SEDGE"
        )
    return os.fspath(found)
