"""The `sedge` process that serves a sandbox and its copies, and each one's socket to it."""

import os
import socket
import struct
import subprocess
import weakref
from contextlib import suppress

from ._errors import SandboxEndedError, SedgeError
from ._executable import executable


def _pair() -> tuple[socket.socket, socket.socket]:
    """Both block, whatever `socket.setdefaulttimeout` says."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)
    return ends


class Server:
    """It is ended and reaped with its last link."""

    def __init__(self, end: socket.socket) -> None:
        command = [executable(), "--serve-sandbox"]
        try:
            # In a session of its own, it hears nothing of the terminal's Ctrl-C.
            self.process = subprocess.Popen(
                command, stdin=end.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        except OSError as error:
            raise SedgeError(f"cannot run {command[0]!r}: {error.strerror}") from error
        self.owner = os.getpid()
        self.links: set[socket.socket] = set()

    def close(self, link: socket.socket) -> None:
        """Ends a link's sandbox and waits for that, unless this process is only a fork."""
        with link:
            if os.getpid() != self.owner:
                return
            try:
                with suppress(OSError):
                    link.shutdown(socket.SHUT_WR)
                    while link.recv(1 << 16):
                        pass
            finally:
                self.links.discard(link)
                if not self.links:
                    # It would wait for unread answers to be taken.
                    self.process.kill()
                    self.process.wait()


class Link:
    """One sandbox's socket. The sandbox ends when this is closed or collected."""

    def __init__(self, server: Server, own: socket.socket) -> None:
        self.socket, self._server = own, server
        self._is_ending = False
        server.links.add(own)
        self.close = weakref.finalize(self, server.close, own)

    @classmethod
    def to_new_server(cls) -> "Link":
        own, other = _pair()
        with other:
            try:
                return cls(Server(other), own)
            except BaseException:
                own.close()
                raise

    def connect(self) -> socket.socket:
        """A connection for one request."""
        own, other = _pair()
        with other:
            try:
                # `socket.send_fds` drops its flags, and the program may not ignore SIGPIPE.
                fds = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", other.fileno())
                self.socket.sendmsg([b"c"], [fds], socket.MSG_NOSIGNAL)
            except OSError as error:
                own.close()
                cause = "it was closed" if self._is_ending else f"its server is gone ({error})"
                raise SandboxEndedError(f"the sandbox has ended: {cause}") from None
        return own

    def branch(self) -> "Link":
        """The link of a copy."""
        return Link(self._server, self.connect())

    def begin_closing(self) -> bool:
        """Tells the server to end the sandbox. Says whether the caller is to read its answer."""
        self._is_ending = True
        if os.getpid() != self._server.owner:
            self.close()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
        return self.close.alive

    def abandon(self) -> None:
        """For a start that has failed or was interrupted, perhaps in the middle of a long pull."""
        if self._server.links == {self.socket} and os.getpid() == self._server.owner:
            self._server.process.kill()
        self.close()
