"""A model that makes the calls it was given, and ways to watch a command's processes."""

import asyncio

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from support import eventually, processes_with


class Scripted(BaseChatModel):
    """Each turn is a list of (tool, arguments)."""

    turns: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        turn = sum(isinstance(message, AIMessage) for message in messages)
        wanted = self.turns[turn] if turn < len(self.turns) else []
        calls = [
            {"name": name, "args": args, "id": f"{turn}-{index}"}
            for index, (name, args) in enumerate(wanted)
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("ok", tool_calls=calls))])


def typing_in(*lines, tool="shell"):
    return Scripted(turns=[[(tool, {"command": line})] for line in lines])


def replies(state):
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def sleeping(seconds):
    """The `sleep` itself, and not a launcher or a shell that has it in its line."""
    return processes_with(f"sleep\0{seconds}")


async def until(condition):
    return await asyncio.to_thread(eventually, condition)
