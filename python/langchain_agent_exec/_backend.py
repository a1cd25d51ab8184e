"""A deepagents backend."""

import contextlib
import errno
import posixpath
import shlex
import threading
import uuid
from datetime import UTC, datetime
from typing import Unpack

from deepagents.backends import protocol, utils

from . import _contents
from ._files import Entry, Files
from ._options import Options
from ._results import Result, on_new_line
from ._sandbox import Sandbox, chosen

# deepagents keeps its own files at the root, which is read-only. They go to the sandbox's home.
_ARTIFACTS = ("/large_tool_results/", "/conversation_history/", "/blobs/")
# A command can make a sparse file of any size, and these are held in this process's memory.
_LARGEST_DOWNLOAD = 1 << 30
_LARGEST_EDIT = 64 << 20
_MOST_MATCHES = 10_000
_CODES = {
    errno.ENOENT: protocol.FILE_NOT_FOUND,
    errno.EISDIR: protocol.IS_DIRECTORY,
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), protocol.PERMISSION_DENIED),
    **dict.fromkeys(
        (errno.EINVAL, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP), protocol.INVALID_PATH
    ),
}


class AgentExecBackend(protocol.SandboxBackendProtocol):
    """For `create_deep_agent(backend=...)`. Takes a `Sandbox`, or the options for one.

    The file tools see exactly what a command sees, and need no program in the sandbox.
    """

    def __init__(self, sandbox: Sandbox | None = None, **options: Unpack[Options]) -> None:
        self.sandbox = chosen(sandbox, options)
        self._files = Files(self.sandbox)
        self._id = f"agent-exec-{uuid.uuid4().hex[:12]}"
        # A model's parallel edits of one file would otherwise overwrite each other.
        self._changing = threading.Lock()

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        """The model chooses `timeout`, so it can only shorten the profile's."""
        return _response(self.sandbox.run(command, timeout=timeout or None))

    async def aexecute(
        self, command: str, *, timeout: int | None = None
    ) -> protocol.ExecuteResponse:
        return _response(await self.sandbox.arun(command, timeout=timeout or None))

    def ls(self, path: str) -> protocol.LsResult:
        try:
            entries = sorted(self._files.list(_inside(path)).entries)
        except OSError as error:
            return protocol.LsResult(error=_cause(path, error))
        return protocol.LsResult(entries=[_info(path, entry) for entry in entries])

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        offset, limit = utils.normalize_read_bounds(offset, limit)
        try:
            path = _inside(file_path)
            window = self._files.page(path, offset, _contents.WINDOW)
            if _contents.is_media(path) or not _contents.is_text(window):
                start = self._files.page(path, 0, _contents.WINDOW) if offset else window
                if start and (_contents.is_media(path) or not _contents.is_text(start)):
                    return _contents.binary(file_path, start)
        except OSError as error:
            return protocol.ReadResult(error=_cause(file_path, error))
        return _contents.text_page(file_path, window, offset, limit)

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        try:
            with self._changing:
                self._files.write(_inside(file_path), content.encode())
        except (OSError, UnicodeError) as error:
            return protocol.WriteResult(error=_explain(file_path, error))
        return protocol.WriteResult(path=file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        try:
            with self._changing:
                path = _inside(file_path)
                text = self._files.read(path, _LARGEST_EDIT).decode(errors="surrogateescape")
                edited = _contents.replaced(text, old_string, new_string, replace_all)
                if isinstance(edited, str):
                    return protocol.EditResult(error=edited)
                self._files.write(path, edited[0].encode(errors="surrogateescape"))
        except (OSError, UnicodeError) as error:
            return protocol.EditResult(error=_explain(file_path, error))
        return protocol.EditResult(path=file_path, occurrences=edited[1])

    def delete(self, file_path: str) -> protocol.DeleteResult:
        """Runs `rm -r`, so that the profile's rules about that hold for this tool too."""
        try:
            result = self.sandbox.run(delete_line(file_path))
        except OSError as error:
            return protocol.DeleteResult(error=_explain(file_path, error))
        if not result.ok:
            return protocol.DeleteResult(error=f"Error deleting '{file_path}': {result.text()}")
        return protocol.DeleteResult(path=file_path)

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        top = path or str(self.sandbox.workspace)
        try:
            is_wanted = utils.compile_grep_include_glob(pattern)
            found = self._files.walk(_inside(top))
        except (OSError, ValueError) as error:
            return protocol.GlobResult(error=_cause(top, error))
        entries = sorted(entry for entry in found.entries if entry.name and is_wanted(entry.name))
        gap = "budget" if len(entries) > _MOST_MATCHES else found.gap
        matches = [_info(top, entry) for entry in entries[:_MOST_MATCHES]]
        return protocol.GlobResult(matches=matches, truncated=bool(gap), truncation_reason=gap)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> protocol.GrepResult:
        top = path or str(self.sandbox.workspace)
        most = _MOST_MATCHES if max_count is None else max(0, min(max_count, _MOST_MATCHES))
        try:
            is_wanted = utils.compile_grep_include_glob(glob) if glob else lambda _: True
            files = self._files.walk(_inside(top), [".git"])
            names = sorted(it.name for it in files.entries if not it.name or is_wanted(it.name))
            found = self._files.grep(_inside(top), pattern, names, most)
        except (OSError, ValueError) as error:
            return protocol.GrepResult(error=_explain(top, error))
        matches = [
            protocol.GrepMatch(path=_joined(top, names[it.file]), line=it.line, text=it.text)
            for it in found.matches
        ]
        return protocol.GrepResult(matches=matches, truncated="budget" in (files.gap, found.gap))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        responses = [protocol.FileUploadResponse(path) for path, _ in files]
        for response, (path, contents) in zip(responses, files, strict=True):
            try:
                with self._changing:
                    self._files.write(_inside(path), contents)
            except OSError as error:
                response.error = _code(error)
        return responses

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        responses = [protocol.FileDownloadResponse(path) for path in paths]
        for response in responses:
            try:
                response.content = self._files.read(_inside(response.path), _LARGEST_DOWNLOAD)
            except OSError as error:
                response.error = _code(error)
        return responses


def delete_line(path: str) -> str:
    inside = _inside(path)
    return "rm -r -- " + (shlex.quote(path) if inside == path else "~/" + shlex.quote(inside[2:]))


def _inside(path: str) -> str:
    if not path.startswith("/"):
        raise OSError(errno.EINVAL, "The path must start with /")
    return "~/.deepagents" + path if (path + "/").startswith(_ARTIFACTS) else path


def _response(result: Result) -> protocol.ExecuteResponse:
    output = on_new_line(result.stdout, result.stderr)
    return protocol.ExecuteResponse(output, result.exit_code, result.truncated)


def _code(error: OSError) -> str:
    return _CODES.get(error.errno or 0) or str(error.strerror)


def _explain(path: str, error: Exception) -> str:
    return f"Error: {_cause(path, error)}"


def _cause(path: str, error: Exception) -> str:
    """For the tools to which deepagents adds the prefix itself."""
    if isinstance(error, FileNotFoundError):
        return f"'{path}' not found"
    return f"'{path}': {error.strerror if isinstance(error, OSError) else error}"


def _joined(top: str, name: str) -> str:
    """As valid text, since a model's API refuses the stand-ins for bytes that are not UTF-8."""
    path = posixpath.join(top, name) if name else top
    return path.encode(errors="surrogateescape").decode(errors="replace")


def _info(top: str, entry: Entry) -> protocol.FileInfo:
    info = protocol.FileInfo(path=_joined(top, entry.name), is_dir=entry.is_dir, size=entry.size)
    with contextlib.suppress(ValueError, OverflowError, OSError):
        info["modified_at"] = datetime.fromtimestamp(entry.modified, UTC).isoformat()
    return info
