"""Confines the long-lived shell of `ShellToolMiddleware`."""

import contextlib
import os
import select
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack

from langchain.agents.middleware.shell_tool import BaseExecutionPolicy  # type: ignore[attr-defined]

from ._draft import Draft
from ._launcher import GRACE, AgentExecError, Launcher, starting
from ._options import Options

# The middleware has these for each command. For the whole shell they would end it in mid-use.
_INSTEAD = {"timeout": "command_timeout", "output": "max_output_bytes"}


class AgentExecPolicy(BaseExecutionPolicy):
    """For `ShellToolMiddleware(execution_policy=...)`. Each shell is one sandbox.

    `workspace=` takes the place of the middleware's `workspace_root`.
    """

    def __init__(
        self,
        *,
        command_timeout: float = BaseExecutionPolicy.command_timeout,
        startup_timeout: float = BaseExecutionPolicy.startup_timeout,
        termination_timeout: float = GRACE,
        max_output_lines: int = BaseExecutionPolicy.max_output_lines,
        max_output_bytes: int | None = 32_000,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            command_timeout,
            startup_timeout,
            termination_timeout,
            max_output_lines,
            max_output_bytes,
        )
        for name, instead in _INSTEAD.items():
            if options.get(name) is not None:
                raise TypeError(f"{name}= would limit the whole shell; give {instead}=")
        self._launcher = Launcher.create(options).extended(timeout="none", output="none")
        self._has_workspace = options.get("workspace") is not None
        draft = options.get("draft")
        self.draft = None if draft is None else Draft(draft, launcher=self._launcher.program)
        self._last: subprocess.Popen[str] | None = None

    def spawn(
        self, *, workspace: Path, env: Mapping[str, str], command: Sequence[str]
    ) -> subprocess.Popen[str]:
        """Returns once the shell answers, or raises `AgentExecError` with the cause."""
        if self.draft and self._last:
            # A restart kills the last launcher but does not wait, and that one has the draft.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._last.wait(GRACE)
        folder = None if self._has_workspace else os.path.abspath(workspace)
        launcher = self._launcher.extended(workspace=folder, env=env)
        with starting():
            process = subprocess.Popen(
                [launcher.program, "--unattended", *launcher.options, "--", *command],
                stdin=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                bufsize=1,
                # The middleware ends a shell by killing its process group.
                start_new_session=True,
                **launcher.settings(),
            )
        try:
            self._wait_until_ready(process)
        except BaseException as error:
            process.kill()
            said = process.communicate()[1].strip()
            if isinstance(error, (EOFError, BrokenPipeError, TimeoutError)):
                cause = said or f"{command[0]} ended or did not answer"
                raise AgentExecError(f"the shell did not start: {cause}") from None
            raise
        self._last = process
        return process

    def _wait_until_ready(self, process: subprocess.Popen[str]) -> None:
        """Uses the descriptors, so that nothing stays in the buffers of the middleware's files."""
        assert process.stdin and process.stdout
        mark, heard = uuid.uuid4().hex, b""
        os.write(process.stdin.fileno(), f"printf '{mark}\\n'\n".encode())
        deadline = time.monotonic() + self.startup_timeout
        readable = select.poll()
        readable.register(process.stdout, select.POLLIN)
        while f"{mark}\n".encode() not in heard:
            left = deadline - time.monotonic()
            if left <= 0 or not readable.poll(left * 1000):
                raise TimeoutError
            if not (more := os.read(process.stdout.fileno(), 4096)):
                raise EOFError
            heard = heard[-len(mark) :] + more
