"""What a sandbox is made from, and how it ends."""

import asyncio
import http.server
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import leaks
import pytest
from scene import eventually, processes

import sedge
from sedge import AsyncSandbox, Sandbox, SandboxEndedError, SedgeError

PYTHON = "/usr/bin/python3"


def test_by_default_it_sees_nothing_of_its_caller(
    project: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TOKEN", "secret")
    with Sandbox() as box:
        assert box.run(f"echo $TOKEN; cat {project}/kept").stdout == b"\n"


def test_mounts_and_the_working_directory(project: Path) -> None:
    with Sandbox(rw=[project], ro=[".:/view"], tmpfs=["/scratch"]) as box:
        box.run("echo two >kept; cp /view/kept /scratch; ! rm /view/old", check=True)
        assert box.read("/scratch/kept") == b"two\n" == Path("kept").read_bytes()
    with Sandbox(cow=[".:/work"]) as box, Sandbox(workdir="/usr") as other:
        assert box.run(["pwd"]).stdout == b"/work\n"
        assert other.run(["pwd"], cwd="bin").stdout == b"/usr/bin\n"


def test_users_of_an_image(image: str) -> None:
    with Sandbox(image=image, user="app") as box:
        assert box.run("id -u; id -g").stdout == b"70\n71\n"
        assert box.run(["id", "-u"], user="root").stdout == b"0\n"
        with pytest.raises(PermissionError):
            box.write("/etc/passwd", "")
        assert box.diff() == []


def test_a_pull_tells_of_itself_and_can_be_interrupted(caplog: pytest.LogCaptureFixture) -> None:
    async def main(registry: socket.socket) -> None:
        start = asyncio.ensure_future(
            AsyncSandbox(image=f"127.0.0.1:{registry.getsockname()[1]}/a")
        )
        with (await asyncio.to_thread(registry.accept))[0]:
            await asyncio.to_thread(eventually, lambda: "pulling 127.0.0.1" in caplog.text)
            start.cancel()
            await asyncio.wait([start])
            eventually(lambda: not processes())

    with socket.create_server(("127.0.0.1", 0)) as registry:
        asyncio.run(main(registry))


def test_a_manifest_stands_in(project: Path, image: str) -> None:
    Path("app.manifest.template").write_text(f"""
        libos.entrypoint = "/bin/cat"
        loader.env.WORD = "{{{{ word }}}}"
        fs.root = {{ type = "image", uri = "{image}" }}
        fs.mounts = [{{ path = "/data", uri = "file:." }}]
    """)
    with Sandbox(manifest="app.manifest.template", defines={"word": "hi"}, workdir="/data") as box:
        assert box.run("echo $WORD; /bin/cat kept").stdout == b"hi\none\n"
    Path("bad.manifest").write_text("libos.entrypoint = 1")
    with pytest.raises(SedgeError, match=r"(?s)bad.manifest.*libos.entrypoint"):
        Sandbox(manifest="bad.manifest")


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"memory": "lots"}, 'memory "lots"'),
        ({"cow": "."}, "cow: .*expected a sequence"),
        ({"env": {"A": 1}}, r"env\.A: .*expected a string$"),
        ({"ro": ["/no/such/path"]}, "/no/such/path"),
        ({"image": "oci:/no/such/layout"}, "/no/such/layout"),
        ({"allow": ["localhost"]}, 'allow "localhost"'),
        ({"allow": ["localhost:1"], "net": "host"}, "private network"),
        ({"devices": ["toaster"]}, "toaster"),
        ({"workdir": "/no/such/place"}, "/no/such/place"),
        ({"manifest": "app.manifest", "cow": ["."]}, "cow cannot go with it"),
        ({"user": "root"}, "image"),
    ],
)
def test_bad_settings_are_refused_by_their_cause(settings: dict[str, object], text: str) -> None:
    before = processes()
    with pytest.raises(SedgeError, match=text):
        Sandbox(**settings)
    assert processes() <= before


def test_only_the_allowed_exit_is_open(project: Path) -> None:
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.handle_request, daemon=True).start()
    with server, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.server_port, other.getsockname()[1]]
        script = r"exec 3<>/dev/tcp/localhost/$0 && printf 'GET /kept\n\n' >&3 && cat <&3"
        with Sandbox(allow=[f"localhost:{ports[0]}"]) as box:
            allowed, refused = (box.run(["bash", "-c", script, str(port)]) for port in ports)
    assert (allowed.stdout, refused.returncode) == (b"one\n", 1)


def test_a_limit_ends_it_and_is_named(caplog: pytest.LogCaptureFixture) -> None:
    with Sandbox(memory=64 << 20) as box:
        result = box.run([PYTHON, "-c", "hog = b'x' * (1 << 30); import time; time.sleep(30)"])
        assert (result.returncode, result.reason) == (-signal.SIGKILL, "memory")
        with pytest.raises(SandboxEndedError, match="memory"):
            box.read("/etc/passwd")
    assert "sedge.limits.memory" in caplog.text
    with Sandbox(timeout=1) as box:
        assert box.run(["sleep", "30"]).reason == "time"


def test_many_warnings_do_not_crowd_out_the_reason(caplog: pytest.LogCaptureFixture) -> None:
    script = """
import socket, time
for number in range(300):
    try:
        socket.getaddrinfo(f"{'a' * 60}.{'b' * 60}.n{number}.invalid", 80, socket.AF_INET)
    except OSError:
        pass
hog = b"x" * (1 << 30)
time.sleep(30)
"""
    with Sandbox(allow=["localhost:9"], memory="64M") as box:
        assert box.run([PYTHON, "-c", script]).reason == "memory"
    assert "n200.invalid; it needs --allow" in caplog.text


def test_closing_ends_what_runs(box: Sandbox) -> None:
    process, has_begun = box.spawn("head -c 4000000 /dev/zero; sleep 100"), threading.Event()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.run, "echo; sleep 100", on_stdout=lambda _: has_begun.set())
        has_begun.wait()
        box.close()
        assert running.result().reason == process.wait().reason == "closed"
    with pytest.raises(SandboxEndedError, match="closed"):
        box.run(["true"])
    assert processes() == set()


def test_the_command_line_sees_and_stops_it() -> None:
    with Sandbox(name="seen") as box:
        assert box.id in subprocess.check_output([sedge.executable(), "ps"], text=True)
        subprocess.run([sedge.executable(), "stop", "-t0", "seen"], check=True)
        with pytest.raises(SandboxEndedError, match="stopped"):
            box.fork()


def test_a_guest_can_end_it(box: Sandbox) -> None:
    box.run("kill -KILL 1")
    with pytest.raises(SandboxEndedError, match="pid 1 was killed"):
        eventually(lambda: box.run(["true"]) is None)


def test_a_server_that_is_gone_raises_no_sigpipe(box: Sandbox) -> None:
    server, signals = box._session._link._server.process, []
    server.kill()
    server.wait()
    old = signal.signal(signal.SIGPIPE, lambda *_: signals.append("SIGPIPE"))
    try:
        with pytest.raises(SandboxEndedError, match="server is gone"):
            box.run(["true"])
    finally:
        signal.signal(signal.SIGPIPE, old)
    with pytest.raises(SandboxEndedError):
        box.close()
    assert signals == []
    eventually(lambda: not processes())


@pytest.mark.parametrize(
    ("packages", "prefix"),
    [("lib/python3/site-packages", "."), ("any", "any"), ("a/site-packages", "a/site-packages")],
)
def test_it_finds_the_executable_of_its_wheel(tmp_path: Path, packages: str, prefix: str) -> None:
    shutil.copytree(Path(sedge.__file__).parent, tmp_path / packages / "sedge")
    wanted = tmp_path / prefix / "bin/sedge"
    wanted.parent.mkdir()
    wanted.touch(0o755)
    command = [sys.executable, "-c", "import sedge; print(sedge.executable())"]
    found = subprocess.check_output(command, cwd=tmp_path / packages, env={}, text=True)
    assert found == f"{wanted}\n"


def test_it_outlives_the_thread_that_made_it() -> None:
    with ThreadPoolExecutor() as pool:
        box = pool.submit(Sandbox).result()
    with box:
        box.run(["sleep", "0.05"], check=True)


PROGRAM = """
import os, signal, sys
from sedge import Sandbox
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
box = Sandbox(cow=["."])
copy = box.fork()
copy.run("setsid sleep 100 &")
box.spawn("trap '' HUP TERM; yes | head -c 4000000; sleep 100")
# A fork that leaves ends nothing, and one that stays keeps nothing.
for stays in (False, True):
    left, has_left = os.pipe()
    if os.fork() == 0:
        box.run(["true"], check=True)
        sys.exit(stays and os.close(has_left) or stays and sys.stdin.read() or 0)
    os.close(has_left)
    os.read(left, 1)
box.run(["true"], check=True)
print(flush=True)
signal.pause() if sys.argv[1:] else None
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_it_ends_with_its_program(project: Path, is_killed: bool) -> None:
    command = [sys.executable, "-c", PROGRAM, *["pause"] * is_killed]
    directory = Path(os.environ["SEDGE_RUNTIME_DIR"])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout.readline() == b"\n"
        if is_killed:
            assert len(processes()) > 10
            program.kill()
        assert program.wait() == (-signal.SIGKILL if is_killed else 0)
        eventually(lambda: len(processes()) == 1)
    eventually(lambda: not processes())
    assert [path for path in directory.rglob("*") if not path.is_dir()] == []


def test_sandboxes_in_a_row_leave_nothing(home: Path, image: str) -> None:
    assert leaks.leaked(home, image, 10) == {}
