"""The server, with the official client, and with raw messages that no client would send."""

import asyncio
import json
import os
import signal
import subprocess

import pytest
from langchain_agent_exec import Draft, Sandbox, launcher_path
from scripted import sleeping, until
from support import PATIENCE, eventually, processes_with, unique_seconds

from mcp import Client, MCPError, StdioServerParameters


def client(*options, **settings):
    words = ["mcp", *map(str, options)]
    server = StdioServerParameters(command=str(launcher_path()), args=words)
    return Client(server, read_timeout_seconds=PATIENCE, **settings)


async def run(session, line, tool="run"):
    return await session.call_tool(tool, {"command": line})


@pytest.mark.parametrize(
    ("mode", "version"),
    [("auto", "2026-07-28"), ("legacy", "2025-11-25"), ("2026-07-28", "2026-07-28")],
)
async def test_both_tools_in_each_protocol(work, secret, rules, mode, version):
    async with client("-p", rules, mode=mode) as session:
        assert session.protocol_version == version
        tools = {tool.name: tool for tool in (await session.list_tools()).tools}
        assert list(tools) == ["run", "check"]
        assert tools["run"].description == Sandbox(profile=rules).description
        assert not (await run(session, "echo kept > ~/f")).is_error
        kept = await run(session, "cat ~/f")
        assert (kept.content[0].text, kept.structured_content["status"]) == ("kept\n", "exited")
        leak = await run(session, f"true; cat {secret}")
        assert leak.is_error and leak.content[0].text.endswith("[exit code 1]")
        check = await run(session, "touch made; git push", "check")
        assert (check.is_error, check.structured_content["verdict"]) == (False, "deny")
        assert "pull request" in check.content[0].text and not (work / "made").exists()
    async with client("--read", secret, mode=mode) as session:
        assert (await run(session, f"cat {secret} ~/f")).structured_content["stdout"] == "hunter2\n"


async def test_the_text_is_the_python_packages(rules):
    lines = [
        *("true", "printf a; printf b >&2; exit 3", "git push", "rm x", "nosuch", "kill -9 $$"),
        *("printf 'a\\r\\n\\e[2J\\0\\xc2\\x9b\\xff\\r'", "yes é🦀 | head -n 9000", "seq 9000 >&2"),
        *("", "echo \0", "#" * (128 << 10), "--approve", "--"),
    ]
    sandbox = Sandbox(profile=rules)
    async with client("-p", rules, "--") as session:
        for line in lines:
            expected, result = sandbox.run(line), await run(session, line)
            assert result.is_error != expected.ok
            assert result.content[0].text == (
                expected.text() if result.structured_content else expected.stderr.strip()
            )


async def test_no_argument_widens_the_profile_or_approves(work, rules):
    (work / "f").touch()
    async with client("-p", rules) as session:
        for extra in ({"approve": True}, {"profile": "dev"}, {"command": ["rm", "f"]}):
            result = await session.call_tool("run", {"command": "rm f", **extra})
            assert result.is_error and f"`{min(extra)}`" in result.content[0].text
        assert (await run(session, "rm f")).structured_content["status"] == "needs_approval"
        assert "empty" in (await run(session, "", "check")).content[0].text
        with pytest.raises(MCPError, match="no tool"):
            await session.call_tool("apply", {})
    assert (work / "f").exists()
    async with client("-p", rules, "--approve-with", "true") as session:
        assert not (await run(session, "rm f")).is_error and not (work / "f").exists()


async def test_calls_run_at_once(work):
    async with client() as session:
        await run(session, "mkfifo ~/pipe")
        reader, _ = await asyncio.gather(
            run(session, "cat ~/pipe"), run(session, "echo x > ~/pipe")
        )
        assert reader.content[0].text == "x\n"
        results = await asyncio.gather(*(run(session, f"echo {n}") for n in range(64)))
        assert [it.content[0].text for it in results] == [f"{n}\n" for n in range(64)]


@pytest.mark.parametrize("prefix", ["", "trap '' TERM; "])
async def test_cancelling_ends_that_command_only(work, prefix):
    first, second = unique_seconds(), unique_seconds()
    async with client() as session:
        tasks = [asyncio.create_task(run(session, f"{prefix}sleep {it}")) for it in (first, second)]
        await until(lambda: sleeping(first) and sleeping(second))
        tasks[0].cancel()
        await until(lambda: not processes_with(first))
        assert sleeping(second) and (await run(session, "echo alive")).content[0].text == "alive\n"
        tasks[1].cancel()
        await asyncio.wait(tasks)


async def test_calls_on_a_draft_take_turns_in_order(top, work):
    async with client("--draft", top / "draft") as session:
        await asyncio.gather(*(run(session, f"echo {n} >> log") for n in range(12)))
        assert not os.listdir(work)
        Draft(top / "draft").apply()
    assert (work / "log").read_text().split() == [str(n) for n in range(12)]


class Raw(subprocess.Popen):
    def __init__(self, top, *options):
        environment = {**os.environ, "TMPDIR": str(top / "temporary")}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        super().__init__([launcher_path(), "mcp", *options], env=environment, **pipes)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.stdin.write(line + b"\n")
        self.stdin.flush()

    def ask(self, message):
        self.send(message)
        return json.loads(self.stdout.readline())


def request(id, method, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def call(id, line):
    return request(id, "tools/call", name="run", arguments={"command": line})


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def test_bad_messages_get_errors_and_the_server_goes_on(top):
    future = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    cases = [
        (b"\xff{", None, -32700),
        (b"[" * 100_000, None, -32700),
        (call(1, "echo \ud800"), 1, -32700),
        ([call(2, "true")], None, -32600),
        ({"id": 3}, 3, -32600),
        (request(None, "ping"), None, -32600),
        (call("long", "x" * 3_000_000), "long", -32600),
        (request(4, "resources/list"), 4, -32601),
        (request(5, "tools/call"), 5, -32602),
        (request(6, "tools/list", _meta=future), 6, -32022),
    ]
    with Raw(top) as server:
        for message, id, code in cases:
            answer = server.ask(message)
            assert (answer["id"], answer["error"]["code"]) == (id, code)
        for silent in (b"", b"\r", cancel(99), {"method": "x"}, {"id": 1, "result": {}}):
            server.send(silent)
        assert server.ask(request(7, "ping")) == {"jsonrpc": "2.0", "id": 7, "result": {}}
        for asked, agreed in [("2024-11-05", "2024-11-05"), ("1999", "2025-11-25")]:
            answer = server.ask(request(8, "initialize", protocolVersion=asked))
            assert answer["result"]["protocolVersion"] == agreed


def test_waiting_calls_are_bounded_and_cancelled_ones_get_no_answer(top):
    seconds = unique_seconds()
    with Raw(top, "--draft", top / "draft") as server:
        server.send(call("slow", f"sleep {seconds}"))
        eventually(lambda: sleeping(seconds))
        for number in range(256):
            server.send(call(number, "touch never"))
        assert "waiting already" in str(server.ask(call("extra", "true")))
        for id in [*range(256), "slow"]:
            server.send(cancel(id))
        answer = server.ask(call("last", "ls"))
        assert (answer["id"], answer["result"]["structuredContent"]["stdout"]) == ("last", "")


@pytest.mark.parametrize(
    ("ending", "status"), [("input", 0), ("output", 0), ("SIGTERM", 143), ("SIGKILL", -9)]
)
def test_commands_end_with_the_server(top, ending, status):
    seconds = unique_seconds()
    with Raw(top) as server:
        server.send(call(1, f"trap '' TERM; sleep {seconds}"))
        eventually(lambda: sleeping(seconds))
        if ending == "input":
            server.stdin.close()
        elif ending == "output":
            server.stdout.close()
            server.send(request(2, "ping"))
        else:
            server.send_signal(signal.Signals[ending])
        assert server.wait(PATIENCE) == status
    eventually(lambda: not processes_with(seconds))
    assert len(os.listdir(top / "temporary")) == (ending == "SIGKILL")


@pytest.mark.parametrize(
    "option", ["--profile=nowhere", "--approve", "--workspace=missing", "--audit=absent/log"]
)
def test_a_bad_option_ends_the_server_at_once(top, option):
    with Raw(top, option) as server:
        assert server.wait(PATIENCE) == 125 and server.stdout.read() == b""
        assert option.split("=")[-1].encode() in server.stderr.read()
    assert not os.listdir(top / "temporary")
