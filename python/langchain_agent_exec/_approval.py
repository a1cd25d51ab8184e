"""Pauses an agent, with a LangGraph interrupt, on the lines that the profile says to ask about."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import HumanInTheLoopMiddleware, InterruptOnConfig
from langchain.agents.middleware.types import AgentState, PrivateStateAttr, ToolCallRequest
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.types import Command

from ._process import AgentExecProcess, as_line
from ._sandbox import Sandbox
from ._tool import AgentExecTool

Reply = ToolMessage | Command[Any]
LineOf = Callable[[dict[str, Any]], Any]


class _State(AgentState[Any]):
    agent_exec_questions: NotRequired[Annotated[dict[str, str], PrivateStateAttr]]
    """For each call of the last turn that needs a yes, what the reviewer is told."""


class AgentExecApproval(HumanInTheLoopMiddleware[Any, Any, Any]):
    """Middleware for these tools or this backend. The agent needs a checkpointer.

    Each interrupt is LangChain's `tool_approval`, and takes `approve`, `edit` or `reject`.
    """

    state_schema = _State  # type: ignore[assignment]

    def __init__(self, *guarded: object) -> None:
        if not guarded:
            raise TypeError("give AgentExecApproval the tools or the backend that it is to guard")
        self._guarded: dict[str, tuple[Sandbox, LineOf]] = {}
        for item in guarded:
            self._guarded |= _tools_of(item)
        config = InterruptOnConfig(
            allowed_decisions=["approve", "edit", "reject"],
            when=lambda request: _question(request.tool_call, request.state) is not None,
            description=lambda tool_call, state, runtime: _question(tool_call, state) or "",
        )
        super().__init__(dict.fromkeys(self._guarded, config), interrupt_mode="per_call")

    def after_model(self, state: AgentState[Any], runtime: Any) -> dict[str, Any]:
        """Stores the questions. Were they found again on resume, a new profile could skip a no."""
        turns = (
            message for message in reversed(state["messages"]) if isinstance(message, AIMessage)
        )
        questions = {}
        for call in next(turns, AIMessage("")).tool_calls:
            if found := self._line(call):
                sandbox, line = found
                if (check := sandbox.check(line)).verdict == "ask":
                    reasons = "".join(f"\n{denial}" for denial in check.denials)
                    questions[_key(call)] = f"This command needs approval: {line!r}{reasons}"
        return {"agent_exec_questions": questions}

    async def aafter_model(self, state: AgentState[Any], runtime: Any) -> dict[str, Any]:
        return await asyncio.to_thread(self.after_model, state, runtime)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Reply]
    ) -> Reply:
        def run(reviewed: ToolCallRequest) -> Reply:
            with self._approval(request, reviewed):
                return handler(reviewed)

        return super().wrap_tool_call(request, run)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Reply]]
    ) -> Reply:
        async def run(reviewed: ToolCallRequest) -> Reply:
            with self._approval(request, reviewed):
                return await handler(reviewed)

        return await super().awrap_tool_call(request, run)

    def _approval(
        self, asked: ToolCallRequest, reviewed: ToolCallRequest
    ) -> contextlib.AbstractContextManager[None]:
        """A call that had a question gets this far only as the reviewer approved or rewrote it."""
        found = _question(asked.tool_call, asked.state) and self._line(reviewed.tool_call)
        return found[0].approving(found[1]) if found else contextlib.nullcontext()

    def _line(self, call: ToolCall) -> tuple[Sandbox, str] | None:
        """`None` for another tool, and for arguments that the tool itself will refuse."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            sandbox, line_of = self._guarded[call["name"]]
            if isinstance(line := line_of(call["args"]), str):
                return sandbox, line
        return None


def _key(call: ToolCall) -> str:
    return json.dumps([call["name"], call["args"]], sort_keys=True, default=str)


def _question(call: ToolCall, state: Any) -> str | None:
    question: str | None = (state.get("agent_exec_questions") or {}).get(_key(call))
    return question


def _tools_of(item: Any) -> dict[str, tuple[Sandbox, LineOf]]:
    if isinstance(item, AgentExecTool):
        return {item.name: (item.sandbox, lambda args: args["command"])}
    if isinstance(getattr(item, "process", None), AgentExecProcess):
        return {item.name: (item.process.sandbox, lambda args: as_line(args["commands"]))}
    if isinstance(getattr(item, "sandbox", None), Sandbox) and hasattr(item, "execute"):
        from deepagents.backends.utils import validate_path

        from ._backend import delete_line

        return {
            "execute": (item.sandbox, lambda args: args["command"]),
            "delete": (item.sandbox, lambda args: delete_line(validate_path(args["file_path"]))),
        }
    raise TypeError(
        f"cannot guard {type(item).__name__}; give an AgentExecTool, an AgentExecBackend, "
        "or a ShellTool whose process is an AgentExecProcess"
    )
