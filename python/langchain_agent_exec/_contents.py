"""A file's bytes as deepagents wants them read and edited."""

import base64
import codecs
from pathlib import PurePosixPath

from deepagents.backends import utils
from deepagents.backends.protocol import FileData, ReadResult
from deepagents.backends.sandbox import MAX_BINARY_BYTES, MAX_OUTPUT_BYTES, TRUNCATION_MSG

# Lines are counted only in a file whose rest is shorter than this.
WINDOW = 1 << 20


def is_media(path: str) -> bool:
    """Whether the middleware will take the contents for base64, going by the name."""
    return utils._get_backend_read_file_type(PurePosixPath(path).name) != "text"


def is_text(head: bytes) -> bool:
    try:
        # The cut may fall inside a character.
        codecs.getincrementaldecoder("utf-8")().decode(head[:8192], final=False)
    except UnicodeDecodeError:
        return False
    return True


def binary(path: str, contents: bytes) -> ReadResult:
    if len(contents) > MAX_BINARY_BYTES:
        problem = f"Binary file exceeds maximum preview size of {MAX_BINARY_BYTES} bytes"
        return ReadResult(error=f"File '{path}': {problem}")
    encoded = base64.b64encode(contents).decode()
    return ReadResult(file_data=FileData(content=encoded, encoding="base64"))


def text_page(path: str, window: bytes, offset: int, limit: int) -> ReadResult:
    """`window` is at most `WINDOW` bytes, from line `offset` on."""
    if not window and offset:
        return ReadResult(error=f"File '{path}': Line offset {offset} exceeds file length")
    if not window or not limit:
        content = "" if window else utils.EMPTY_CONTENT_WARNING
        return ReadResult(file_data=_text(content), no_lines_requested=bool(window))
    lines = window.removesuffix(b"\n").split(b"\n")
    total = offset + len(lines) if len(window) < WINDOW else None
    count, room = 0, MAX_OUTPUT_BYTES - len(TRUNCATION_MSG)
    while count < min(limit, len(lines)) and len(lines[count]) < room:
        room -= len(lines[count]) + 1
        count += 1
    notice = TRUNCATION_MSG if count < min(limit, len(lines)) else ""
    # A line that is too long for any page is shown in part, so that reading can move on.
    shown = lines[:count] or [lines[0][:room]]
    end = offset + len(shown)
    content = b"\n".join(line.removesuffix(b"\r") for line in shown).decode(errors="replace")
    return ReadResult(
        file_data=_text(content + notice),
        total_lines=total,
        start_line=offset + 1,
        end_line=end,
        next_offset=None if end == total else end,
    )


def _text(content: str) -> FileData:
    return FileData(content=content, encoding="utf-8")


def replaced(text: str, old: str, new: str, replace_all: bool) -> tuple[str, int] | str:
    """The new text and the number of replacements, or an error for the model."""
    # A model has read the file with LF line ends, so it writes them for a CRLF file too.
    if "\r\n" in text:
        crlf_old, crlf_new = (it.replace("\r\n", "\n").replace("\n", "\r\n") for it in (old, new))
        is_all_crlf = text.count("\n") == text.count("\r\n")
        if is_all_crlf or (old not in text and crlf_old in text):
            old, new = crlf_old, crlf_new
    if old and not replace_all and (count := text.count(old)) > 1:
        return (
            f"Error: The string appears multiple times ({count}). "
            "Give more of the text around it, or use replace_all=True."
        )
    return utils.perform_string_replacement(text, old, new, replace_all)
