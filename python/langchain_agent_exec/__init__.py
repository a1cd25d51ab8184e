"""Runs an agent's shell commands in the agent-exec sandbox."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._draft import Change, Draft, DraftStatus, Entry
from ._launcher import AgentExecError, launcher_path
from ._options import Options
from ._process import AgentExecProcess, shell_tool
from ._results import Check, Denial, Result, Usage
from ._sandbox import Sandbox

if TYPE_CHECKING:
    from ._approval import AgentExecApproval as AgentExecApproval
    from ._backend import AgentExecBackend as AgentExecBackend
    from ._policy import AgentExecPolicy as AgentExecPolicy
    from ._tool import AgentExecTool as AgentExecTool

__all__ = [
    "AgentExecError",
    "AgentExecProcess",
    "Change",
    "Check",
    "Denial",
    "Draft",
    "DraftStatus",
    "Entry",
    "Options",
    "Result",
    "Sandbox",
    "Usage",
    "launcher_path",
    "shell_tool",
]

# Each of these imports a framework, so it is loaded on first use: its module, and what that needs.
_ADAPTERS = {
    "AgentExecApproval": ("._approval", "langchain>=1.7"),
    "AgentExecBackend": ("._backend", "deepagents>=0.7.32"),
    "AgentExecPolicy": ("._policy", "langchain>=1.7"),
    "AgentExecTool": ("._tool", "langchain-core>=1.0"),
}


def __getattr__(name: str) -> Any:
    if name not in _ADAPTERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, requirement = _ADAPTERS[name]
    try:
        return getattr(import_module(module, __name__), name)
    except ImportError as error:
        raise ImportError(f"{name} needs: pip install '{requirement}' ({error})") from error
