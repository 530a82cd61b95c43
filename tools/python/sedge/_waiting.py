"""The two ways to wait. All else is written once, as coroutines that are handed one of these."""

import asyncio
import select
import socket
import threading
from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Waiting(Protocol):
    """An event that is set once. Its class waits for sockets in the same way."""

    def set(self) -> None: ...

    async def wait(self) -> object: ...

    @staticmethod
    async def ready(end: socket.socket, to_write: bool) -> None: ...


class Blocking:
    """Blocks the thread, so that a coroutine is never suspended and `finish` can run it."""

    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        self._event.wait()

    @staticmethod
    async def ready(end: socket.socket, to_write: bool) -> None:
        watch = select.poll()
        watch.register(end, select.POLLOUT if to_write else select.POLLIN)
        watch.poll()


class Yielding(asyncio.Event):
    """Lets the event loop run other tasks."""

    @staticmethod
    async def ready(end: socket.socket, to_write: bool) -> None:
        loop, is_ready, fd = asyncio.get_running_loop(), asyncio.Event(), end.fileno()
        (loop.add_writer if to_write else loop.add_reader)(fd, is_ready.set)
        try:
            await is_ready.wait()
        finally:
            (loop.remove_writer if to_write else loop.remove_reader)(fd)


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only by `Blocking`."""
    try:
        work.send(None)
    except StopIteration as done:
        value: T = done.value
        return value
    work.close()
    raise TypeError("a callback of Sandbox cannot await; use AsyncSandbox")
