"""A native LangChain tool."""

from dataclasses import asdict
from typing import Any, Literal, cast

from langchain_core.messages import ToolMessage
from langchain_core.tools import ArgsSchema, BaseTool
from pydantic import BaseModel, Field

from ._options import Options
from ._results import LONGEST_SHOWN, Result
from ._sandbox import Sandbox, chosen

Answer = tuple[str | ToolMessage, dict[str, Any]]


class Input(BaseModel):
    command: str = Field(description="One command line")


class AgentExecTool(BaseTool):
    """Runs a command line confined. Takes a `Sandbox` or the options for one, and a tool's fields.

    Its message has the status `error` unless the command exited with 0. Its artifact is the
    `Result` as a dict, which any checkpointer can store.
    """

    name: str = "shell"
    args_schema: ArgsSchema | None = Input
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    sandbox: Sandbox = Field(exclude=True)
    max_characters: int = Field(default=LONGEST_SHOWN, gt=0)
    """How much of each stream the model is shown."""

    def __init__(self, sandbox: Sandbox | None = None, **settings: Any) -> None:
        # Pydantic would drop a mistyped option in silence, so the launcher gets all the rest.
        own = {name: settings.pop(name) for name in type(self).model_fields if name in settings}
        sandbox = chosen(sandbox, cast(Options, settings))
        super().__init__(**{"description": sandbox.description, **own, "sandbox": sandbox})

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[str, ...], dict[str, Any]]:
        # `InjectedToolCallId` would refuse a plain `invoke`, which has no id.
        args, kwargs = super()._to_args_and_kwargs(tool_input, tool_call_id)
        return args, {**kwargs, "call_id": tool_call_id}

    def _run(self, command: str, call_id: str | None = None) -> Answer:
        return self._answer(self.sandbox.run(command), call_id)

    async def _arun(self, command: str, call_id: str | None = None) -> Answer:
        return self._answer(await self.sandbox.arun(command), call_id)

    def _answer(self, result: Result, call_id: str | None) -> Answer:
        text, artifact = result.text(self.max_characters), asdict(result)
        if call_id is None:
            return text, artifact
        # Only a message of our own can have both the error status and an artifact.
        status = "success" if result.ok else "error"
        message = ToolMessage(
            text, artifact=artifact, tool_call_id=call_id, name=self.name, status=status
        )
        return message, artifact
