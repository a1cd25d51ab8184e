"""Confines langchain-community's stock `ShellTool`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from ._options import Options
from ._sandbox import Sandbox, chosen

if TYPE_CHECKING:
    from langchain_community.tools import ShellTool


class AgentExecProcess:
    """For `ShellTool(process=...)`. Takes a `Sandbox`, or the options for one."""

    def __init__(self, sandbox: Sandbox | None = None, **options: Unpack[Options]) -> None:
        self.sandbox = chosen(sandbox, options)

    def run(self, commands: str | Sequence[str]) -> str:
        """Always text, since `ShellTool` shows a model `null` for an exception."""
        return self.sandbox.run(as_line(commands)).text()


def as_line(commands: str | Sequence[str]) -> str:
    """Joined with `;`, a comment, a heredoc or a final `&` would break the next command."""
    return commands if isinstance(commands, str) else "\n".join(commands)


def shell_tool(sandbox: Sandbox | None = None, **options: Unpack[Options]) -> "ShellTool":
    """A confined `ShellTool`, whose description tells the model what the profile allows."""
    try:
        from langchain_community.tools import ShellTool
    except ImportError as error:
        raise ImportError(f"shell_tool needs: pip install langchain-community ({error})") from error
    process = AgentExecProcess(sandbox, **options)
    tool: ShellTool = ShellTool(process=process, description=process.sandbox.description)
    return tool
