"""Fixtures for the black-box tests.

`box` runs the launcher with namespaces, and `each_box` with each enforcer. A test that takes
either runs once for each kind of caller: root and a plain user when pytest is root, and otherwise
the user who runs it.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import CALLERS, REPOSITORY, Box, find_binary, remove_tree


def pytest_addoption(parser):
    parser.addoption(
        "--enforcers",
        default="namespaces,landlock",
        help="the enforcers that this host has; tests of the others are deselected",
    )


def pytest_collection_modifyitems(config, items):
    enforcers = config.getoption("--enforcers").split(",")

    def is_wanted(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "box" in item.fixturenames and "namespaces" not in enforcers:
            return False
        if "landlock_box" in item.fixturenames and "landlock" not in enforcers:
            return False
        if parameters.get("enforcer", enforcers[0]) not in enforcers:
            return False
        only = item.get_closest_marker("caller")
        return only is None or parameters.get("caller") == only.args[0]

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"no test may skip in CI: {report.longrepr}"


@pytest.fixture(scope="session")
def shared():
    """A folder for the whole session, which every caller can read."""
    folder = Path(tempfile.mkdtemp(prefix="ae-shared-")).resolve()
    folder.chmod(0o755)
    yield folder
    remove_tree(folder)


@pytest.fixture(scope="session")
def binary(shared):
    """A copy of the launcher that every caller can run."""
    (shared / "launcher").mkdir(mode=0o755)
    return Path(shutil.copy(find_binary(), shared / "launcher" / "agent-exec"))


@pytest.fixture(scope="session")
def compile_probe(shared):
    """Compiles tests/probes/NAME.c once, and returns the program's path."""

    def compile_probe(name):
        program = shared / name
        if not program.exists():
            source = REPOSITORY / "tests" / "probes" / f"{name}.c"
            subprocess.run(["cc", "-O1", "-pthread", "-o", program, source], check=True)
        return program

    return compile_probe


@pytest.fixture(params=CALLERS)
def caller(request):
    return request.param


@pytest.fixture(params=["namespaces", "landlock"])
def enforcer(request):
    return request.param


@pytest.fixture
def box(binary, caller):
    with Box(binary, caller, "namespaces") as made:
        yield made


@pytest.fixture
def landlock_box(binary, caller):
    with Box(binary, caller, "landlock") as made:
        yield made


@pytest.fixture
def each_box(binary, caller, enforcer):
    with Box(binary, caller, enforcer) as made:
        yield made
