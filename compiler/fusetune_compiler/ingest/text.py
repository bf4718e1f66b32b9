"""What is checked on a module's text, before a parser that trusts it sees it."""

import codecs
import re

import numpy as np

from fusetune_compiler.ingest.limits import MAX_BRACKET_DEPTH
from fusetune_schemas.errors import ErrorCode, Refusal

_PROSE = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_CONTROL = re.compile("[\0-\x08\x0e-\x19]")
_STEP = np.zeros(256, np.int8)
_STEP[list(b"([{<")] = 1
_STEP[list(b")]}>")] = -1


def decode(data: bytes) -> str | None:
    """The text in `data`, or None if it is binary. Windows PowerShell redirects output as UTF-16."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return None if _CONTROL.search(text) else re.sub("\r\n?", "\n", text)


def code_of(text: str) -> str:
    """`text` without its strings and comments, line for line."""
    return _PROSE.sub(lambda match: " " + "\n" * match[0].count("\n"), text)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def check_brackets(code: str) -> None:
    """Both parsers recurse on brackets, and overflow the stack."""
    steps = _STEP[np.frombuffer(re.sub("->|<=|=>", "", code).encode(), np.uint8)]
    depth = int(steps[steps != 0].cumsum().max(initial=0))
    if depth > MAX_BRACKET_DEPTH:
        raise Refusal(
            ErrorCode.TOO_LARGE, f"Brackets are nested {depth:,} deep; the limit is {MAX_BRACKET_DEPTH}."
        )
