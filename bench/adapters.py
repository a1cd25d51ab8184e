"""What a call costs through each Python adapter and through MCP."""

import asyncio
import contextlib
import io
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable

from .harness import REPOSITORY, TRUE, Bench, fill, medians

sys.path.insert(0, str(REPOSITORY / "python"))
warnings.simplefilter("ignore")

from langchain_agent_exec import (  # noqa: E402
    AgentExecBackend,
    AgentExecPolicy,
    AgentExecTool,
    Sandbox,
    shell_tool,
)
from langchain_community.tools import ShellTool  # noqa: E402
from langchain_experimental.llm_bash.bash import BashProcess  # noqa: E402

from mcp import Client, StdioServerParameters  # noqa: E402

# Each call must come back with this, or a quick failure would count as a quick call.
LINE, SAID = "/usr/bin/echo hello", "hello\n"
LONG_LINE = f"{TRUE} {'x' * 100_000}; {LINE}"


def checked(call: Callable[[], object], expected: object = SAID) -> Callable[[], None]:
    def timed() -> None:
        if (answer := call()) != expected:
            raise RuntimeError(f"expected {expected!r}, and got {answer!r}")

    return timed


def adapters(bench: Bench, sandbox: Sandbox, line: str, label: str) -> None:
    stock = ShellTool(process=BashProcess(return_err_output=True))
    confined, tool, backend = shell_tool(sandbox), AgentExecTool(sandbox), AgentExecBackend(sandbox)
    policy = AgentExecPolicy(profile="dev", launcher=bench.binary)
    shell = policy.spawn(workspace=bench.workspace, env={}, command=["/bin/bash"])

    # The middleware itself waits 50 ms for stderr after each command, whatever the policy.
    def in_shell() -> str:
        shell.stdin.write(line + "\n")
        return shell.stdout.readline()

    with shell, asyncio.Runner() as loop, contextlib.redirect_stdout(io.StringIO()):
        cases = {
            "stock": lambda: stock.invoke({"commands": line}),
            "Sandbox.run": lambda: sandbox.run(line).stdout,
            "Sandbox.arun": lambda: loop.run(sandbox.arun(line)).stdout,
            "shell_tool": lambda: confined.invoke({"commands": line}),
            "AgentExecTool": lambda: tool.invoke({"command": line}),
            "AgentExecTool, async": lambda: loop.run(tool.ainvoke({"command": line})),
            "AgentExecBackend": lambda: backend.execute(line).output,
        }
        # Bash reads a pipe a byte at a time, so a long line would time only that.
        if line == LINE:
            cases["AgentExecPolicy's shell"] = in_shell
        times = medians({name: checked(call) for name, call in cases.items()}, rounds=100)
    base = times.pop("stock")
    bench.report(f"stock ShellTool, {label}", base, "ms")
    for name, took in times.items():
        bench.report(f"{name}, {label}, over that", took - base, "ms", at_most=4)


async def through_mcp(bench: Bench) -> None:
    server = StdioServerParameters(command=str(bench.binary), args=["mcp", "--profile=dev"])
    words = bench.launcher("--profile=dev", "--json", "-c", LINE)
    loop = asyncio.get_running_loop()

    def directly() -> str:
        return json.loads(subprocess.check_output(words, stdin=subprocess.DEVNULL))["stdout"]

    async with Client(server) as client:

        def by_client() -> str:
            call = client.call_tool("run", {"command": LINE})
            return asyncio.run_coroutine_threadsafe(call, loop).result().content[0].text

        cases = {"direct": checked(directly), "mcp": checked(by_client)}
        times = await asyncio.to_thread(medians, cases, 200)
    added = times["mcp"] - times["direct"]
    bench.report("MCP with the official client, over the command line", added, "ms", at_most=4)


async def many_at_once(bench: Bench, sandbox: Sandbox) -> None:
    start = time.perf_counter()
    results = await asyncio.gather(*(sandbox.arun(f"echo {number}") for number in range(64)))
    bench.report("64 arun calls at once", (time.perf_counter() - start) * 1000, "ms")
    right = sum(result.stdout == f"{number}\n" for number, result in enumerate(results))
    bench.report("of those, right", right, at_least=64)


def file_operations(bench: Bench, sandbox: Sandbox) -> None:
    backend = AgentExecBackend(sandbox)
    file = str(fill(bench.workspace, 10_000, "some text\n") / "notes.md")
    backend.write(file, "needle\n" * 1000)
    cases = {
        "write": checked(lambda: backend.write(file, "needle\n" * 1000).error, None),
        "read": checked(lambda: backend.read(file).total_lines, 1000),
        "glob in 10,000 files": checked(lambda: len(backend.glob("*.md").matches), 1),
        "grep in 10,000 files": checked(lambda: len(backend.grep("needle").matches), 1000),
    }
    for name, took in medians(cases, rounds=10).items():
        bench.report(f"AgentExecBackend, {name}", took, "ms")


def run(bench: Bench) -> None:
    warnings.simplefilter("ignore")
    with Sandbox(profile="dev", launcher=bench.binary) as sandbox:
        adapters(bench, sandbox, LINE, "short line")
        adapters(bench, sandbox, LONG_LINE, "100 KB line")
        asyncio.run(through_mcp(bench))
        asyncio.run(many_at_once(bench, sandbox))
        file_operations(bench, sandbox)
