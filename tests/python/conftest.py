"""Fixtures for the tests of the installed wheel. scripts/test-python runs them as each caller."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from support import SYSTEM_PATH, remove_tree

RULES = """
extends = "dev"
[commands]
ask = ["rm"]
deny = [{ match = "git push", reason = "open a pull request instead" }, "mkfifo"]
"""


@pytest.fixture(scope="session", autouse=True)
def surroundings():
    """Keeps the tests off the real home, and off any tracing service."""
    home = tempfile.mkdtemp(prefix="ae-home-")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", home)
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{SYSTEM_PATH}")
        for name in [name for name in os.environ if name.startswith(("LANGSMITH", "LANGCHAIN"))]:
            patch.delenv(name)
        yield
    remove_tree(home)


@pytest.fixture
def top(monkeypatch):
    """Holds `work`, which is the current directory, and `outside`, which has a secret."""
    top = Path(tempfile.mkdtemp(prefix="ae-python-")).resolve()
    top.chmod(0o755)
    for name in ("work", "outside", "temporary"):
        (top / name).mkdir()
    (top / "outside" / "secret").write_text("hunter2\n")
    monkeypatch.chdir(top / "work")
    monkeypatch.setattr(tempfile, "tempdir", str(top / "temporary"))
    yield top
    monkeypatch.undo()
    remove_tree(top)


@pytest.fixture
def work(top):
    return top / "work"


@pytest.fixture
def secret(top):
    return top / "outside" / "secret"


@pytest.fixture
def rules(top):
    (top / "rules.toml").write_text(RULES)
    return top / "rules.toml"


@pytest.fixture(params=["namespaces", "landlock"])
def enforced(request):
    """Options for each enforcer. Landlock alone cannot keep two of the promises."""
    if request.param == "namespaces":
        return {"isolation": "namespaces"}
    return {"isolation": "landlock", "waive": ["protected-paths", "identity"]}
