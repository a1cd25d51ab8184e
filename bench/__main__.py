"""Runs the named benchmarks, or all of them. Each is a module here with `run(bench)`."""

import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from .harness import REPOSITORY, as_caller

NOT_BENCHMARKS = {"__init__", "__main__", "harness"}


def run_as(caller: str, module: ModuleType, binary: Path) -> bool:
    """In a child, since becoming a plain user cannot be undone. Returns whether it finished."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        with as_caller(caller, binary) as bench:
            module.run(bench)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> int:
    known = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - NOT_BENCHMARKS)
    if unknown := set(sys.argv[1:]) - set(known):
        print(
            f"no benchmark is named {min(unknown)}; choose from {', '.join(known)}", file=sys.stderr
        )
        return 2
    binary = Path(
        os.environ.get("AGENT_EXEC") or next(REPOSITORY.glob("target/*/release/agent-exec"))
    )
    finished = []
    for name in sys.argv[1:] or known:
        module = importlib.import_module(f"bench.{name}")
        for caller in ["plain", "root"] if os.geteuid() == 0 else ["plain"]:
            print(f"{name}, {caller} caller", flush=True)
            finished.append(run_as(caller, module, binary.resolve()))
    return 0 if all(finished) else 1


sys.exit(main())
