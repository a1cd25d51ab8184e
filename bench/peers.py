"""Other ways to confine one command: sandlock beside the Landlock enforcer, and Docker.

$SANDLOCK names sandlock where it is not on PATH. A peer that is not installed is left out.
"""

import contextlib
import os
import shutil
import subprocess
import tarfile
import traceback
from collections.abc import Iterator
from pathlib import Path

from tests import hosts_filter

from .harness import TRUE, Bench, medians, spawn

# Looked up on import: a benchmark runs with a PATH of its own.
SANDLOCK = os.environ.get("SANDLOCK") or shutil.which("sandlock")
DOCKER = shutil.which("docker")


def run(bench: Bench) -> None:
    beside_sandlock(bench)
    finding_out(bench)
    beside_docker(bench)


def beside_sandlock(bench: Bench) -> None:
    if not SANDLOCK or not os.access(SANDLOCK, os.X_OK):
        print("  sandlock: not installed for this caller (cargo install sandlock-cli)")
        return
    readable = [name for name in ("/usr", "/etc", "/lib", "/lib64", "/bin") if Path(name).exists()]
    grants = [word for path in (*readable, bench.workspace) for word in ("-r", path)]
    scratch = bench.top / "scratch"
    scratch.mkdir()
    times = medians(
        {
            "bare": [TRUE],
            "sandlock": [SANDLOCK, "run", *grants, "-w", scratch, "--", TRUE],
            "landlock enforcer": bench.launcher("--isolation", "landlock", "--", TRUE),
        }
    )
    for name, time in times.items():
        bench.report(name, time, "ms")
    ratio = (times["landlock enforcer"] - times["bare"]) / (times["sandlock"] - times["bare"])
    bench.report("landlock enforcer: added latency, of sandlock's", ratio, at_most=0.33)


def finding_out(bench: Bench) -> None:
    """Times the automatic choice against the forced one, in a child that cannot have namespaces."""
    if child := os.fork():
        if os.waitpid(child, 0)[1]:
            raise RuntimeError("the benchmark of a refusal failed")
        return
    status = 1
    try:
        hosts_filter.refusing(**hosts_filter.DOCKER)["preexec_fn"]()
        ways = ("auto", "landlock")
        cases = {way: bench.launcher("--isolation", way, "--", TRUE) for way in ways}
        times = medians(cases, rounds=500)
        cost = times["auto"] - times["landlock"]
        bench.report("finding out that namespaces are refused", cost, "ms", at_most=0.5)
        status = 0
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


@contextlib.contextmanager
def image_of_true(bench: Bench, docker: str) -> Iterator[str]:
    """An image that holds only `true` and its libraries."""
    name, archive = f"agent-exec-bench-{os.getpid()}", bench.top / "image.tar"
    libraries = subprocess.check_output(["ldd", TRUE], text=True).split()
    with tarfile.open(archive, "w", dereference=True) as files:
        for path in [TRUE, *(word for word in libraries if word.startswith("/"))]:
            files.add(path)
    spawn([docker, "import", archive, name])()
    try:
        yield name
    finally:
        spawn([docker, "rmi", name])()


def beside_docker(bench: Bench) -> None:
    if not DOCKER or subprocess.run([DOCKER, "info"], capture_output=True).returncode:
        print("  docker: no engine answers this caller")
        return
    limits = ("--memory", "256MiB", "--cpus", "0.5")
    with image_of_true(bench, DOCKER) as image:
        container = [
            *(DOCKER, "run", "--rm", "--network", "none", *limits, "--pids-limit", "64"),
            *("--volume", f"{bench.workspace}:/work", "--workdir", "/work", image, TRUE),
        ]
        ours = bench.launcher("-p", "dev", *limits, "--processes", "64", "--timeout", "15s")
        # The engine goes on tidying up after its client has returned.
        times = medians({"docker": container, "dev": [*ours, "--", TRUE]}, rounds=20, rest=0.2)
    bench.report("docker run, with limits", times["docker"], "ms")
    bench.report("dev, with the same limits", times["dev"], "ms")
    bench.report("times faster than docker", times["docker"] / times["dev"], at_least=50)
