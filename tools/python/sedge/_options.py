"""The keyword arguments. Sedge itself checks them, and gives them their meaning."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypedDict

StrPath = str | os.PathLike[str]
Command = str | Sequence[StrPath | bytes]
Data = bytes | bytearray | memoryview | str
Callback = Callable[[Any], object] | None


class Settings(TypedDict, total=False):
    """What a sandbox is made from. Each is spelled as the option of `sedge exec` with its name."""

    image: str | None
    """A container image, which is pulled if it is not in the cache."""
    root: StrPath | None
    """A host directory that holds an unpacked system."""
    ro: Sequence[StrPath] | None
    """Host paths to mount read-only, each as `SRC` or `SRC:DST`."""
    rw: Sequence[StrPath] | None
    """The same, writable."""
    cow: Sequence[StrPath] | None
    """Host directories that commands can change a view of, while the host's stay as they are."""
    tmpfs: Sequence[StrPath] | None
    """Paths for empty directories in memory."""
    manifest: StrPath | None
    """A manifest or template, in place of all the above. Those below go before its keys."""
    defines: Mapping[str, str] | None
    """The template's variables."""
    workdir: StrPath | None
    """Where commands start. By default your directory if it is mounted, and else the image's."""
    env: Mapping[str, StrPath] | None
    """Variables for every command."""
    user: str | int | None
    """`USER[:GROUP]` of an image."""
    net: str | None
    """`none` or `host`."""
    allow: Sequence[str] | None
    """The exits of a private network, each as `HOST:PORT`."""
    publish: Sequence[str] | None
    """The ports that the host can reach, each as `[ADDRESS:]HOST_PORT:GUEST_PORT`."""
    devices: Sequence[str] | None
    """Classes of the host's devices to give it."""
    memory: str | int | None
    """The most memory, in bytes or as in `512M`. Past it the sandbox ends."""
    cpus: float | None
    """The time of so many processors."""
    processes: int | None
    """The most processes and threads at once."""
    overlay_size: str | int | None
    """The most disk space for changes. Past it the sandbox ends."""
    timeout: str | float | None
    """For how long the sandbox lasts, in seconds or as in `5m`."""
    changes: StrPath | None
    """A store that keeps the changes, for `sedge apply` or the next sandbox."""
    name: str | None
    """What `sedge ps` calls it."""


class ForkSettings(TypedDict, total=False):
    """How a copy differs from its original."""

    name: str | None
    publish: Sequence[str] | None
    """A copy has none of the original's ports."""
    insecure_share_random_state: bool
    """Copy it even if a process in the background would draw the same keys in both."""


class SpawnOptions(TypedDict, total=False):
    """How a command is started."""

    cwd: StrPath | None
    """A relative path starts at the sandbox's working directory."""
    env: Mapping[str, StrPath] | None
    """Variables, besides those of the sandbox."""
    user: str | int | None
    """`USER[:GROUP]`, by names or numbers."""
    timeout: float | None
    """After so many seconds the command and its children are killed."""
    max_output: int | None
    """They are also killed once they have written more bytes than this, by default 1 GiB."""


class RunOptions(SpawnOptions, total=False):
    """How a command is run to its end."""

    stdin: Data | IO[bytes] | IO[str] | None
    """All its input. By default it has none."""
    check: bool
    """Raise `CommandError` unless it exits with 0."""
