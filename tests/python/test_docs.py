"""Runs the example, and the code in the manual's pages."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from langchain_agent_exec import Sandbox
from scripted import typing_in

from mcp import Client, StdioServerParameters

TOP = Path(__file__).resolve().parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (TOP / "docs" / page).read_text(), re.DOTALL)


def test_the_example_does_damage_only_with_the_stock_tool(work):
    said = subprocess.check_output([sys.executable, TOP / "examples/planted_instruction.py"])
    assert [" ".join(line.split()) for line in said.decode().splitlines()] == [
        "With the stock ShellTool",
        "answer: The Python files have 5 lines.",
        "files deleted: 2 of 2",
        "key sent: yes",
        "With agent-exec",
        "answer: The Python files have 5 lines.",
        "files deleted: 0 of 2",
        "key sent: no",
    ]


@pytest.mark.parametrize("code", blocks("langchain.md", "python"), ids=lambda code: len(code))
def test_each_python_block(work, rules, code):
    rules.rename(work / "careful.toml")
    exec(code, {"model": typing_in("rm -f old")})


def test_the_text_that_a_model_sees(rules):
    assert blocks("langchain.md", "text") == [Sandbox(profile=rules).run("git push").text() + "\n"]


async def test_the_setting_for_a_client(work):
    (setting,) = blocks("mcp.md", "json")
    server = json.loads(setting.replace("/home/me/project", str(work)))["mcpServers"]["sandbox"]
    async with Client(StdioServerParameters(**server)) as session:
        await session.call_tool("run", {"command": "touch made"})
    assert (work / "made").exists()
