"""`read`, `write`, `diff`, `patch` and `fork`."""

import os
import pickle
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import sedge
from sedge import FileError, Sandbox, SedgeError


def changes(box: Sandbox) -> list[tuple[str, str]]:
    return [(change.change, os.path.basename(change.path)) for change in box.diff()]


def test_files_are_copied_both_ways(box: Sandbox) -> None:
    data = os.urandom(3 << 20)
    box.write("/tmp/a/b/file", data)
    assert box.run(["cat", "/tmp/a/b/file"]).stdout == data == box.read("/tmp/a/b/file")
    box.write(Path("/tmp/a/b/file"), "é")
    assert box.read("/tmp/a/b/file") == "é".encode()


def test_errors_are_those_of_open(box: Sandbox) -> None:
    with pytest.raises(FileNotFoundError, match='cannot read "/tmp/none"') as caught:
        box.read("/tmp/none")
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), FileNotFoundError)
    with pytest.raises(IsADirectoryError):
        box.read("/tmp")
    with pytest.raises(FileError, match="Read-only"):
        box.write("/usr/file", bytes(1 << 20))
    box.run(["mkfifo", "/tmp/fifo"], check=True)
    for use in [box.read, lambda path: box.write(path, "")]:
        with pytest.raises(FileError, match="not a regular file"):
            use("/tmp/fifo")


def test_a_link_leads_nowhere_on_the_host(project: Path) -> None:
    secret = project.parent / "secret"
    secret.write_text("secret")
    with Sandbox(cow=["."]) as box:
        box.run(["ln", "-s", secret, "link"], check=True)
        with pytest.raises(FileNotFoundError):
            box.read("link")
        assert b"+secret" not in box.patch()
        with suppress(FileError):
            box.write("link", "other")
    assert secret.read_text() == "secret"


def test_diff_and_patch_show_what_the_host_is_spared(project: Path, image: str) -> None:
    with Sandbox(image=image, cow=["."]) as box:
        assert box.diff() == []
        box.run("echo two >>kept; rm old; echo >/etc/extra", check=True)
        box.write(os.fsdecode(b"new\xff"), "new\n")
        assert changes(box) == [
            ("added", "extra"),
            ("changed", "kept"),
            ("added", os.fsdecode(b"new\xff")),
            ("removed", "old"),
        ]
        extra, kept, *_ = box.diff()
        assert (extra.host_path, kept.host_path) == (None, str(project / "kept"))
        assert str(kept) == f"changed  {project}/kept (content)"
        patch = box.patch()
    assert sorted(os.listdir()) == ["kept", "old"]
    subprocess.run(["git", "apply"], input=patch, check=True)
    assert sorted(os.listdir(b".")) == [b"kept", b"new\xff"]
    assert Path("kept").read_text() == "one\ntwo\n"


CHURN = """
import os
while True:
    os.makedirs("a/b"), os.symlink(".", "a/b/c"), os.remove("a/b/c"), os.removedirs("a/b")
    open("a", "w").write("text"), os.rename("a", "old")
"""


def test_diff_and_patch_go_on_while_files_come_and_go(project: Path) -> None:
    with Sandbox(cow=["."]) as box, box.spawn(["/usr/bin/python3", "-c", CHURN]) as process:
        box.write("kept", "two\n")
        for _ in range(20):
            assert ("changed", "kept") in changes(box)
            assert b"\n+two\n" in box.patch()
        assert process.poll() is None


def test_a_diff_changes_no_mode(image: str) -> None:
    with Sandbox(image=image, user="app") as box:
        box.run("mkdir /tmp/d; echo >/tmp/d/f; chmod 4000 /tmp/d/f; chmod 100 /tmp/d", check=True)
        assert changes(box) == [("added", "d"), ("added", "f")]
        result = box.run("stat -c %a /tmp/d /tmp/d/f; cat /tmp/d/f || ls /tmp/d")
        assert (result.stdout, result.returncode) == (b"100\n4000\n", 2)


def test_a_store_outlasts_the_sandbox(project: Path) -> None:
    with Sandbox(cow=["."], changes="store") as box:
        box.write("kept", "two\n")
        assert changes(box) == [("changed", "kept")]
    with Sandbox(cow=["."], changes="store") as box:
        assert (box.read("kept"), changes(box)) == (b"two\n", [("changed", "kept")])
    subprocess.run([sedge.executable(), "apply", "store"], check=True)
    assert Path("kept").read_text() == "two\n"


def test_a_copy_is_independent_and_outlives_its_original(project: Path, image: str) -> None:
    with Sandbox(image=image, cow=["."], env={"A": "b"}) as box:
        box.write("/tmp/note", "hello")
        box.write("new", "")
        copy = box.fork(name="copy")
        copy.run(["rm", "old", "/tmp/note"], check=True)
        assert (box.read("/tmp/note"), box.read("old")) == (b"hello", b"gone\n")
    with copy, copy.fork() as third:
        assert (copy.name, third.run("echo $A").stdout) == ("copy", b"b\n")
        assert changes(copy) == changes(third) == [("added", "new"), ("removed", "old")]


def test_a_copy_has_the_processes_in_the_background(box: Sandbox) -> None:
    counter = "n=0; while read _ <in; do n=$((n + 1)); echo log; echo $n >out; done"
    box.run(f"mkfifo in out; sh -c '{counter}' &", cwd="/tmp", check=True)

    def count(box: Sandbox) -> int:
        return int(box.run("echo >in; cat out", cwd="/tmp", timeout=30).stdout)

    assert count(box) == 1
    with box.fork() as copy:
        assert [count(copy), count(copy), count(box)] == [2, 3, 2]


def test_a_refused_fork_leaves_the_sandbox(box: Sandbox) -> None:
    with box.spawn(["cat"]), pytest.raises(SedgeError, match="command"):
        box.fork()
    box.fork().close()
