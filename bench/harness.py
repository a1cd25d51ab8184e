"""What every benchmark shares: callers, throwaway folders, and interleaved timing."""

import contextlib
import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
PLAIN_ID = 54321
TRUE = "/usr/bin/true"
Words = Sequence[str | Path]


@dataclass
class Bench:
    """One caller's view. The process already is that caller, with `workspace` as its directory."""

    caller: str
    binary: Path
    top: Path
    workspace: Path
    missed: list[str] = field(default_factory=list)

    def launcher(self, *words: str | Path) -> list[str | Path]:
        return [self.binary, *words]

    def bubblewrap(self, *words: str | Path, workspace: Path | None = None) -> list[str | Path]:
        folder = workspace or self.workspace
        links = [name for name in ("bin", "sbin", "lib", "lib64") if Path("/", name).is_symlink()]
        return [
            *("bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *("--ro-bind", "/usr", "/usr", "--ro-bind", "/etc", "/etc"),
            *(word for name in links for word in ("--symlink", f"usr/{name}", f"/{name}")),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", folder, folder),
            *words,
        ]

    def report(
        self,
        name: str,
        value: float,
        unit: str = "",
        *,
        at_most: float | None = None,
        at_least: float | None = None,
    ) -> None:
        """Prints one figure, with its target if it has one."""
        verdict = ""
        if at_most is not None or at_least is not None:
            met = value <= at_most if at_most is not None else value >= (at_least or 0)
            bound = f"at most {at_most}" if at_most is not None else f"at least {at_least}"
            verdict = f"target {bound}: {'met' if met else 'MISSED'}"
            self.missed += [] if met else [name]
        print(f"  {name:<58} {value:>9.2f} {unit:<6} {verdict}".rstrip(), flush=True)


def spawn(words: Words, env: Mapping[str, str] | None = None) -> Callable[[], None]:
    """A call that runs a program with its output dropped, as cheaply as Python can. It must exit 0."""
    argv = [str(word) for word in words]
    program = shutil.which(argv[0]) or argv[0]
    variables = dict(os.environ if env is None else env)
    streams = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]

    def call() -> None:
        # As an agent's is, wherever this script's own goes: a file would have to be relayed.
        reader, writer = os.pipe()
        actions = [*streams, (os.POSIX_SPAWN_DUP2, writer, 2)]
        _, status = os.waitpid(os.posix_spawn(program, argv, variables, file_actions=actions), 0)
        os.close(writer)
        said = os.read(reader, 4096) if status else b""
        os.close(reader)
        if status != 0:
            raise RuntimeError(f"{argv[:12]} ended with wait status {status}: {said!r}")

    return call


def medians(
    cases: Mapping[str, Words | Callable[[], object]], rounds: int = 300, rest: float = 0.003
) -> dict[str, float]:
    """Median milliseconds of each case, in shuffled turns.

    The rest between turns lets the kernel finish tearing down one sandbox before the next is timed.
    """
    calls = {name: case if callable(case) else spawn(case) for name, case in cases.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order = list(calls)
    shuffler = random.Random(0)
    warm_up = 1 + rounds // 30
    for _ in range(warm_up + rounds):
        shuffler.shuffle(order)
        for name in order:
            time.sleep(rest)
            start = time.perf_counter()
            calls[name]()
            samples[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(times[warm_up:]) for name, times in samples.items()}


def fill(folder: Path, files: int, content: str = "") -> Path:
    """Makes `files` files under `folder`, a hundred to a subfolder."""
    for index in range(files):
        subfolder = folder / f"d{index // 10000}" / f"d{index // 100}"
        if index % 100 == 0:
            subfolder.mkdir(parents=True, exist_ok=True)
        (subfolder / f"f{index}.txt").write_text(content)
    return folder


@contextlib.contextmanager
def as_caller(caller: str, binary: Path) -> Iterator[Bench]:
    """Turns this process into `caller` for good, in a git workspace that has a `.env`."""
    top = Path(tempfile.mkdtemp(prefix="ae-bench-")).resolve()
    top.chmod(0o755)
    copy = Path(shutil.copy(binary, top / "agent-exec"))
    if caller == "plain" and os.geteuid() == 0:
        os.chown(top, PLAIN_ID, PLAIN_ID)
        os.setgroups([])
        os.setresgid(PLAIN_ID, PLAIN_ID, PLAIN_ID)
        os.setresuid(PLAIN_ID, PLAIN_ID, PLAIN_ID)
    for name in ("home", "work"):
        (top / name).mkdir()
    os.environ.update(HOME=str(top / "home"), PATH="/usr/local/bin:/usr/bin:/bin")
    for name in ("PYENV_ROOT", "CARGO_HOME", "RUSTUP_HOME", "XDG_CONFIG_HOME"):
        os.environ.pop(name, None)
    os.chdir(top / "work")
    try:
        subprocess.run(["git", "init", "-q"], check=True)
        Path(".env").write_text("KEY=secret\n")
        yield Bench(caller, copy, top, top / "work")
    finally:
        subprocess.run(["chmod", "-R", "u+rwX", top], capture_output=True)
        subprocess.run(["rm", "-rf", top], check=True)
