"""The tests run the installed package, or that on `PYTHONPATH` with the executable in `SEDGE`."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from scene import isolate, make_image

from sedge import Sandbox


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory = tmp_path_factory.mktemp("sedge")
    isolate(directory)
    return directory


@pytest.fixture(scope="session")
def image(home: Path) -> str:
    return make_image(home, ["sh", "cat", "chmod", "id", "ls", "mkdir", "rm", "sleep", "stat"])


@pytest.fixture
def box() -> Iterator[Sandbox]:
    with Sandbox() as box:
        yield box


@pytest.fixture
def project(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working directory, with the files `kept` and `old`."""
    project = tmp_path / "project"
    project.mkdir()
    (project / "kept").write_text("one\n")
    (project / "old").write_text("gone\n")
    monkeypatch.chdir(project)
    return project
