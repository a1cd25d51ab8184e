"""What a draft adds to start-up, and how its commands grow with the changes and the workspace."""

import itertools
import statistics
import subprocess
import time
from pathlib import Path

from .harness import TRUE, Bench, fill, medians, spawn

COMMANDS = ("status", "diff", "apply", "undo")


def drafted(bench: Bench, workspace: Path, changes: int) -> Path:
    """A new draft that has changed that many files."""
    folder = bench.top / f"draft-{workspace.name}-{changes}"
    line = f"find . -name '*.txt' | head -{changes} | while read f; do echo more >> $f; done"
    words = bench.launcher("-p", "dev", "-w", workspace, "--draft", folder, "-c", line)
    subprocess.run(words, check=True, cwd=workspace)
    return folder


def command_times(bench: Bench, folder: Path, rounds: int) -> dict[str, float]:
    """Median milliseconds. The order is fixed, since each undo makes the next apply possible."""
    samples: dict[str, list[float]] = {command: [] for command in COMMANDS}
    for command in COMMANDS * rounds:
        call = spawn(bench.launcher("draft", command, folder))
        start = time.perf_counter()
        call()
        samples[command].append((time.perf_counter() - start) * 1000)
    return {command: statistics.median(times) for command, times in samples.items()}


def start_up(bench: Bench) -> None:
    def launch(*options: str | Path) -> list[str | Path]:
        return bench.launcher("-p", "dev", *options, "--", TRUE)

    numbers = itertools.count()
    times = medians(
        {
            "none": launch(),
            "an empty draft": launch("--draft", bench.top / "empty"),
            "a draft of 1,000 changes": launch("--draft", drafted(bench, bench.workspace, 1000)),
            "a new draft": lambda: spawn(launch("--draft", bench.top / f"new{next(numbers)}"))(),
        },
        rounds=200,
        rest=0.02,
    )
    without = times.pop("none")
    for name, taken in times.items():
        bench.report(f"100,000 files: start-up added by {name}", taken - without, "ms", at_most=1)


def run(bench: Bench) -> None:
    large = fill(bench.workspace, 100_000, "line\n" * 20)
    small = fill(bench.top / "small", 100, "line\n" * 20)
    subprocess.run(["sync", "-f", large], check=True)
    start_up(bench)
    base = command_times(bench, drafted(bench, small, 100), rounds=15)
    few = command_times(bench, drafted(bench, large, 100), rounds=15)
    many = command_times(bench, drafted(bench, large, 10_000), rounds=3)
    for command in COMMANDS:
        bench.report(f"{command}: 100 changes in 100,000 files", few[command], "ms")
        bench.report("  of the time in 100 files", few[command] / base[command], at_most=1.5)
        bench.report(
            "  times as long for 10,000 changes", many[command] / few[command], at_most=150
        )
