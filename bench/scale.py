"""Start-up on large inputs, launches per second, and the launcher's own memory."""

import ctypes
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .harness import TRUE, Bench, Words, fill, medians, spawn


def compare(bench: Bench, name: str, ours: Words, theirs: Words, path: str | None = None) -> None:
    env = {**os.environ, "PATH": path or os.environ["PATH"]}
    cases = {"bare": spawn([TRUE]), "ours": spawn(ours, env), "theirs": spawn(theirs, env)}
    times = medians(cases, rounds=100)
    added = {who: times[who] - times["bare"] for who in ("ours", "theirs")}
    bench.report(f"{name}: added", added["ours"], "ms")
    bench.report(f"{name}: of bubblewrap's", added["ours"] / added["theirs"])


def large_inputs(bench: Bench) -> None:
    large = fill(bench.top / "large", 100_000)
    ours = bench.launcher("-p", "dev", "-w", large, "--", TRUE)
    compare(bench, "100,000-file workspace", ours, bench.bubblewrap(TRUE, workspace=large))

    folders = sorted(large.glob("d*/d*"))[:200]
    grants = [word for folder in folders for word in ("--read", folder)]
    binds = [word for folder in folders for word in ("--ro-bind", folder, folder)]
    compare(
        bench, "200 grants", bench.launcher(*grants, "--", TRUE), bench.bubblewrap(*binds, TRUE)
    )

    path = ":".join([*map(str, folders), os.environ["PATH"]])
    compare(
        bench, "PATH of 200 folders", bench.launcher("--", "true"), bench.bubblewrap("true"), path
    )

    line = "true " + "word " * 20_000
    compare(bench, "100 KB line", bench.launcher("-c", line), bench.bubblewrap("sh", "-c", line))


def many_mounts(bench: Bench) -> None:
    """In a child with a mount namespace of its own, so that the host gains no mount."""
    if child := os.fork():
        if os.waitpid(child, 0)[1] != 0:
            raise RuntimeError("the mounts could not be made")
        return
    status = 1
    try:
        libc, uid, gid = ctypes.CDLL(None), os.getuid(), os.getgid()
        new_mounts, new_user, private_tree = 0x20000, 0x10000000, 0x44000
        libc.prctl(4, 1, 0, 0, 0)  # Dumpable again, so as to own /proc/self.
        assert libc.unshare(new_mounts | (new_user if uid else 0)) == 0
        if uid:
            maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
            for name, text in maps.items():
                Path("/proc/self", name).write_text(text)
        assert libc.mount(None, b"/", None, private_tree, None) == 0
        for index in range(500):
            (place := bench.top / "mounts" / str(index)).mkdir(parents=True)
            assert libc.mount(b"none", bytes(place), b"tmpfs", 0, None) == 0
        compare(bench, "host with 500 mounts", bench.launcher("--", TRUE), bench.bubblewrap(TRUE))
        status = 0
    finally:
        os._exit(status)


def launches_per_second(words: Words, at_once: int, count: int = 960) -> float:
    loop = f'for i in $(seq {count // at_once}); do "$@" || exit; done'
    worker = spawn(["sh", "-c", loop, "sh", *words])
    time.sleep(0.5)
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda _: worker(), range(at_once)))
    return count / (time.perf_counter() - started)


def throughput(bench: Bench) -> None:
    for at_once in (os.cpu_count() or 1, 32):
        pairs = [
            [
                launches_per_second(words, at_once)
                for words in (bench.launcher("--", TRUE), bench.bubblewrap(TRUE))
            ]
            for _ in range(3)
        ]
        ours, theirs = (sorted(rates)[1] for rates in zip(*pairs, strict=True))
        bench.report(f"{at_once} at once: launches", ours, "/s")
        bench.report(f"{at_once} at once: times bubblewrap's", ours / theirs, at_least=2)


def footprint(bench: Bench) -> None:
    words = bench.launcher("-c", "echo; cat")
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as launcher:
        assert launcher.stdout is not None
        launcher.stdout.readline()
        init = int(subprocess.check_output(["pgrep", "-P", str(launcher.pid)]))
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in (launcher.pid, init)]

        def megabytes(field: str) -> list[float]:
            return [int(re.findall(rf"{field}:\s*(\d+)", text)[0]) / 1000 for text in statuses]

        bench.report("the larger process, resident", max(megabytes("VmRSS")), "MB", at_most=6)
        bench.report("supervisor and init together", sum(megabytes("VmRSS")), "MB", at_most=6)
        bench.report("  of which not the binary's shared pages", sum(megabytes("RssAnon")), "MB")

        def nanoseconds() -> int:
            return time.clock_gettime_ns((~launcher.pid << 3) | 2)

        before = nanoseconds()
        time.sleep(3)
        bench.report("idle supervisor", (nanoseconds() - before) / 3e7, "% core", at_most=1)


def run(bench: Bench) -> None:
    footprint(bench)
    throughput(bench)
    many_mounts(bench)
    large_inputs(bench)
