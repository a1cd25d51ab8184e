"""Real work inside the sandbox, beside the same work outside."""

import sys
from pathlib import Path

from .harness import Bench, fill, medians

FUNCTIONS = "".join(
    f"int f{n}_@(int x) {{ return x * {n} + x / ({n} + 1); }}\n" for n in range(150)
)


def run(bench: Bench) -> None:
    for index in range(24):
        Path(f"unit{index}.c").write_text(
            "#include <stdio.h>\n" + FUNCTIONS.replace("@", str(index))
        )
    Path("Makefile").write_text("CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    tests = "import pytest\n@pytest.mark.parametrize('n', range(600))\n"
    Path("test_many.py").write_text(
        tests + "def test_file(n, tmp_path):\n    (tmp_path / 'f').write_text('x')\n"
    )
    fill(bench.workspace / "tree", 50_000, "a line of ordinary text\n" * 100)
    jobs = {
        "parallel C build": ('make -B -j"$(nproc)"', 1.03),
        "pytest run": (f"{sys.executable} -m pytest -q --basetemp=scratch test_many.py", 1.03),
        "grep over 50,000 files": ("! grep -r needle tree", 1.03),
        "1 GB through a pipe": ("head -c 1000000000 /dev/zero", 1.05),
    }
    for name, (line, target) in jobs.items():
        confined = bench.launcher("-p", "dev", "--read", sys.prefix, "-c", line)
        cases = {"bare": ["bash", "-c", line], "confined": confined}
        if "pipe" in name:
            cases = {
                who: ["bash", "-c", '"$@" | cat', "bash", *words] for who, words in cases.items()
            }
        times = medians(cases, rounds=11)
        bench.report(
            f"{name} ({times['bare']:.0f} ms): times bare",
            times["confined"] / times["bare"],
            at_most=target,
        )
