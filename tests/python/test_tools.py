import asyncio
import copy

import pytest
from langchain.agents import create_agent
from langchain_agent_exec import (
    AgentExecError,
    AgentExecProcess,
    AgentExecTool,
    Sandbox,
    shell_tool,
)
from langchain_community.tools import ShellTool
from langchain_tests.integration_tests import ToolsIntegrationTests
from langchain_tests.unit_tests import ToolsUnitTests
from scripted import replies, sleeping, typing_in, until
from support import processes_with, unique_seconds


@pytest.mark.usefixtures("work")
class Native:
    tool_constructor = AgentExecTool
    tool_constructor_params = property(lambda _: {"profile": "strict"})
    tool_invoke_params_example = property(lambda _: {"command": "echo hello"})


@pytest.mark.usefixtures("work")
class Stock:
    tool_constructor = ShellTool
    tool_constructor_params = property(lambda _: {"process": AgentExecProcess(profile="strict")})
    tool_invoke_params_example = property(lambda _: {"commands": ["echo hello"]})


class TestNativeUnit(Native, ToolsUnitTests):
    pass


class TestNativeIntegration(Native, ToolsIntegrationTests):
    pass


class TestStockUnit(Stock, ToolsUnitTests):
    pass


class TestStockIntegration(Stock, ToolsIntegrationTests):
    pass


def test_each_command_of_the_stock_tool_is_confined(work, secret):
    commands = ["echo one # a comment", f"cat {secret}", "touch made", "cat <<E\ntwo\nE", "echo 3"]
    said = shell_tool().invoke({"commands": commands})
    assert said.startswith("one\ntwo\n3\n[stderr]") and not (work / "made").exists()
    assert "hunter2" in ShellTool().invoke({"commands": ["true", f"cat {secret}", "touch made"]})
    assert (work / "made").exists()


@pytest.mark.parametrize(
    ("line", "options", "fragments"),
    [
        ("git push", {}, ["open a pull request instead", "[denied, exit code 126]"]),
        ("rm x", {}, ["approv", "[needs approval, exit code 126]"]),
        ("sleep 100", {"timeout": 0.2}, ["timeout", "[timed out, exit code 124]"]),
        ("exit 7", {}, ["[exit code 7]"]),
        ("echo \0", {}, ["NUL", "[error, exit code 125]"]),
    ],
)
def test_every_ending_is_text(rules, line, options, fragments):
    said = shell_tool(profile=rules, **options).invoke({"commands": line})
    assert all(fragment in said for fragment in fragments), said


def test_the_description_has_the_profile_and_what_lasts(work, rules):
    for tool in (shell_tool(profile=rules), AgentExecTool(profile=rules)):
        for fragment in (str(work), "git push", "last between calls", "do not carry over"):
            assert fragment in tool.description


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_gets_the_status_and_the_artifact(rules, is_async):
    model = typing_in("echo kept > ~/f", "cd && cat f", "false", "git push")
    agent, task = create_agent(model, [AgentExecTool(profile=rules)]), {"messages": "go"}
    messages = replies(await agent.ainvoke(task) if is_async else agent.invoke(task))
    assert [it.status for it in messages] == ["success", "success", "error", "error"]
    assert [it.artifact["exit_code"] for it in messages] == [0, 0, 1, 126]
    assert messages[1].content == "kept\n"
    assert messages[3].artifact["denials"][0]["subject"] == "git push"


def test_output_is_sized_for_a_context_window(work):
    call = {"name": "shell", "args": {"command": "seq 100000"}, "id": "1", "type": "tool_call"}
    message = AgentExecTool().invoke(call)
    assert len(message.content) < 16_200 and "characters not shown" in message.content
    assert message.content.startswith("1\n2\n") and message.content.endswith("\n100000\n")
    assert message.artifact["stdout"].count("\n") == 100_000
    assert len(AgentExecTool(max_characters=100).invoke(call).content) < 300


def test_a_model_can_send_only_the_command(work, rules):
    (work / "f").touch()
    tool = AgentExecTool(profile=rules)
    assert list(tool.tool_call_schema.model_json_schema()["properties"]) == ["command"]
    assert "needs approval" in tool.invoke({"command": "rm f", "approve": True})
    assert (work / "f").exists()


def test_arguments_of_the_tool_and_of_the_sandbox(work):
    sandbox = Sandbox()
    tool = AgentExecTool(sandbox, name="bash", description="Mine.")
    assert (tool.name, tool.description, copy.deepcopy(tool).sandbox) == ("bash", "Mine.", sandbox)
    assert AgentExecTool(sandbox=sandbox).invoke("echo hi") == "hi\n"
    with pytest.raises(AgentExecError, match="profil"):
        AgentExecTool(profil="strict")
    with pytest.raises(TypeError, match="profile="):
        AgentExecTool(sandbox, profile="strict")
    with pytest.raises(TypeError, match="profile="):
        shell_tool("strict")


async def test_cancelling_the_tool_ends_the_command(work):
    seconds = unique_seconds()
    task = asyncio.create_task(AgentExecTool().ainvoke({"command": f"sleep {seconds}"}))
    await until(lambda: sleeping(seconds))
    task.cancel()
    await until(lambda: not processes_with(seconds))
