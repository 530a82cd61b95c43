"""Makes gdb see a guest as an ordinary program. `sedge debug` runs this inside gdb.

To the host the program is Sedge, and the guest's files are mere mappings. So this loads their
symbols by hand, unwinds from the LibOS's stack to the guest's, and passes Sedge's own signals on.
"""

import ctypes
import os
import re
import struct
import sys
from dataclasses import dataclass

import gdb
import gdb.unwinder

# The order in which the LibOS saves a guest's registers.
REGISTERS = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip"
DOORBELL = 30
SYS_TGKILL = 234
PAGE = 4096
TRAP_FLAG = 0x100
# How many bytes of code lie between `sedge_exit` and the guest, at most.
EXIT_CODE = 576


@dataclass
class Sedge:
    """Three addresses in Sedge's binary, and the saved registers' offset from the GS base."""

    code_mapped: int
    debugger_waits: int
    exit: int
    saved_registers: int


@dataclass
class Mapping:
    addresses: range
    is_code: bool
    offset: int
    inode: int
    path: str


@dataclass
class FrameId:
    sp: gdb.Value
    pc: gdb.Value


def run(*commands: str) -> None:
    for command in commands:
        gdb.execute(command, to_string=True)


def value(expression: str) -> int:
    return int(gdb.parse_and_eval(expression)) % 2**64


def mappings(pid: int) -> list[Mapping]:
    found = []
    with open(f"/proc/{pid}/maps", errors="surrogateescape") as lines:
        for line in lines:
            span, access, offset, _, inode, *path = line.rstrip("\n").split(maxsplit=5)
            start, end = (int(bound, 16) for bound in span.split("-"))
            addresses = range(start, end)
            name = "".join(path)
            # A copy that stands for a file of a noexec mount, or for a trusted file.
            if copy := re.fullmatch(r"/memfd:(?:noexec|checked) \S+ (\d+) (.*) \(deleted\)", name):
                inode, name = copy.groups()
            found.append(Mapping(addresses, "x" in access, int(offset, 16), int(inode), name))
    return found


def locate(pid: int, mapping: Mapping) -> tuple[str, int] | None:
    """The path of a mapped ELF file, and what the loader added to its addresses."""
    for path in mapping.path, f"/proc/{pid}/root{mapping.path}":
        try:
            if os.stat(path).st_ino != mapping.inode or not os.path.isfile(path):
                continue
            with open(path, "rb") as file:
                magic, table, count = struct.unpack("<5s27xQ16xH", file.read(58))
                file.seek(table)
                segments = list(struct.iter_unpack("<IIQQ8xQ16x", file.read(56 * count)))
        except (OSError, ValueError, OverflowError, struct.error):
            continue
        for kind, flags, offset, address, size in segments if magic == b"\x7fELF\2" else []:
            if kind == 1 and flags & 1 and offset - offset % PAGE <= mapping.offset < offset + size:
                return path, mapping.addresses.start - (address + mapping.offset - offset)
    return None


class Guest:
    def __init__(self, sedge: Sedge) -> None:
        self.sedge = sedge
        self.own_code = range(0)
        self.base = 0
        # The address of each file's code, by its path and bias.
        self.loaded: dict[tuple[str, int], int] = {}
        run("set confirm off", "set breakpoint pending on", "set print inferior-events off")
        run("handle SIGSYS SIGPWR SIG64 nostop noprint pass")

    def start(self) -> None:
        """Runs `sedge run` until the guest's program is loaded."""
        run("set environment SEDGE_NO_PATCH 1", "set follow-fork-mode child", "set language c")
        # The first process is the last child of a line, and calls `clone` to split the usher off.
        for place, command in ("__clone", "run"), ("sedge_code_mapped", "continue"):
            gdb.Breakpoint(f"*&{place}", internal=True, temporary=True).silent = True
            run(command)
            if not gdb.selected_inferior().pid:
                run("quit 125")
            run("set follow-fork-mode parent")
        self.attach()
        self.leave_libos()
        print("The guest is at its first instruction. Set breakpoints, then `continue`.")

    def attach_to(self, pid: int) -> None:
        """Keeps back gdb's warning about pid namespaces, which concerns only libthread_db."""
        try:
            run(f"attach {pid}")
        except gdb.error as error:
            print(f"cannot attach to process {pid}: {error}", file=sys.stderr)
        self.attach()

    def attach(self) -> None:
        self.take_over()
        # The LibOS faults on purpose to find bad pointers, and so does code that is being patched.
        run("catch signal SIGSEGV SIGBUS SIGILL", "condition $bpnum $_is_guest_fault()")

    def attach_for_tool(self) -> None:
        """A tool counts on its own breakpoint numbers, and calls the guest's functions at once."""
        self.take_over()
        self.leave_libos()

    def take_over(self) -> None:
        pid = gdb.selected_inferior().pid
        if not pid:
            run("quit 125")
        binary = os.stat(f"/proc/{pid}/exe").st_ino
        own = [mapping for mapping in mappings(pid) if mapping.inode == binary]
        self.base = own[0].addresses.start
        self.own_code = range(self.base, own[-1].addresses.stop)
        # Sedge has a `main` and a `malloc` too.
        run("symbol-file", "set language auto", "handle SIGSEGV SIGBUS SIGILL nostop noprint pass")
        gdb.unwinder.register_unwinder(None, LibosUnwinder(self), replace=True)
        IsGuestFault(self)
        LeaveLibos(self)
        CodeMapped(self)
        self.load_symbols()

    def load_symbols(self) -> None:
        pid = gdb.selected_inferior().pid
        mapped = {}
        for mapping in mappings(pid):
            if mapping.is_code and mapping.inode and mapping.addresses.start not in self.own_code:
                if file := locate(pid, mapping):
                    mapped[file] = mapping.addresses.start
        for file in self.loaded.keys() - mapped.keys():
            self.try_on_file("remove-symbol-file {}", file[0])
        for path, bias in mapped.keys() - self.loaded.keys():
            self.try_on_file(f"add-symbol-file {{}} -o {bias % 2**64:#x}", path)
        self.loaded = mapped

    @staticmethod
    def try_on_file(command: str, path: str) -> None:
        quoted = '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
        try:
            run(command.format(quoted))
        except (gdb.error, UnicodeError) as error:
            print(f"warning: {path!r}: {error}")

    def leave_libos(self) -> None:
        """Brings the selected thread back to guest code. A call that it sleeps in starts again."""
        if value("$pc") not in self.own_code:
            return
        inferior, thread = gdb.selected_inferior(), gdb.selected_thread()
        waits = self.base + self.sedge.debugger_waits
        inferior.write_memory(waits, b"\1")
        way_out = gdb.Breakpoint(f"*{self.base + self.sedge.exit}", internal=True)
        way_out.thread, way_out.silent = thread.global_num, True
        run("set suppress-cli-notifications on")
        try:
            ctypes.CDLL(None).syscall(SYS_TGKILL, inferior.pid, thread.ptid[1], DOORBELL)
            while (pc := value("$pc")) in self.own_code:
                run("stepi" if pc - self.base - self.sedge.exit in range(EXIT_CODE) else "continue")
            # After a step over `popf`, the host takes the trap flag for the program's own.
            run(f"set var $eflags = {value('$eflags') & ~TRAP_FLAG}")
        finally:
            run("set suppress-cli-notifications off")
            way_out.delete()
            inferior.write_memory(waits, b"\0")


class CodeMapped(gdb.Breakpoint):
    def __init__(self, guest: Guest) -> None:
        super().__init__(f"*{guest.base + guest.sedge.code_mapped}", internal=True)
        self.guest = guest

    def stop(self) -> bool:
        self.guest.load_symbols()
        return False


class LibosUnwinder(gdb.unwinder.Unwinder):
    """Shows all of the LibOS as one frame, called by the guest."""

    def __init__(self, guest: Guest) -> None:
        super().__init__("sedge")
        self.guest = guest

    def __call__(self, frame: "gdb.PendingFrame") -> "gdb.UnwindInfo | None":
        pc = frame.read_register("rip")
        if int(pc) not in self.guest.own_code or frame.level() > 0:
            return None
        names = REGISTERS.split()
        address = int(frame.read_register("gs_base")) + self.guest.sedge.saved_registers
        saved = gdb.selected_inferior().read_memory(address, 8 * len(names)).tobytes()
        registers = {
            name: gdb.Value(saved[8 * index :][:8], frame.read_register(name).type)
            for index, name in enumerate(names)
        }
        info = frame.create_unwind_info(FrameId(registers["rsp"] - 8, pc))
        for name, content in registers.items():
            info.add_saved_register(name, content)
        return info


class IsGuestFault(gdb.Function):
    """Whether the fault that has stopped this thread is the guest's, and not one of Sedge's."""

    def __init__(self, guest: Guest) -> None:
        super().__init__("_is_guest_fault")
        self.guest = guest

    def invoke(self, *_: gdb.Value) -> bool:
        pc, pid = value("$pc"), gdb.selected_inferior().pid
        if pc in self.guest.own_code:
            return False
        files = (mapping for mapping in mappings(pid) if mapping.inode and pc in mapping.addresses)
        mapping = next(files, None)
        if mapping is None or (found := locate(pid, mapping)) is None:
            return True
        # Code that is being patched cannot be fetched, and a patch begins with a jump.
        is_fetch = value("$_siginfo._sifields._sigfault.si_addr") == pc
        is_segv = value("$_siginfo.si_signo") == 11
        with open(found[0], "rb") as file:
            file.seek(max(0, pc - 2 - mapping.addresses.start + mapping.offset))
            was_syscall = file.read(2) == b"\x0f\x05"
        is_patch = was_syscall and value("*(unsigned char *)($pc - 2)") != 0x0F
        return not (is_fetch and is_segv or is_patch)


class LeaveLibos(gdb.Command):
    """Bring the selected thread out of the LibOS, so that `call` and `print` can run guest code."""

    def __init__(self, guest: Guest) -> None:
        super().__init__("sedge-leave", gdb.COMMAND_RUNNING)
        self.guest = guest

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.guest.leave_libos()
