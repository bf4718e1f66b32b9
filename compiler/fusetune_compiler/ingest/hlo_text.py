"""Faults in HLO text that XLA's parser would pass over, or die of."""

import re
from collections import Counter

from fusetune_compiler.ingest import guards
from fusetune_compiler.ingest.text import check_brackets, code_of, line_of
from fusetune_schemas.errors import ErrorCode, Refusal

_DEFINITION = re.compile(r"^[ \t]*(?:ROOT )?%?(?P<name>[\w.-]+) = (?P<rest>.*)", re.MULTILINE)
_ELEMENT = re.compile(r"get-tuple-element\((?:.* )?%?(?P<tuple>[\w.-]+)\), index=(?P<index>-?\d{1,18})")
_ARRAY = re.compile(r"\w+\[")
_PARAMETER = re.compile(r" parameter\((\d{1,18})\)")
_FLOAT_CONSTANT = re.compile(r"\b(?:b?f|c)\d\w*\[[\d, ]*\]\S*\s+constant\((?:[^()]++|\([^()]*\))*+\)")
_NEGATIVE_ZERO = re.compile(r"(?<![\w.])-0(?![\w.])")
_STABLE_TOP_K = re.compile(r"(\), k=\d+, largest=\w+), is_stable=true")


def respell(text: str) -> str:
    """What XLA prints, in words that its parser reads the same way.

    It prints negative zero as -0, which it reads as the integer 0. Newer versions print a default of topk
    that older ones reject.
    """
    text = _FLOAT_CONSTANT.sub(lambda constant: _NEGATIVE_ZERO.sub("-0.0", constant[0]), text)
    return _STABLE_TOP_K.sub(r"\1", text)


def check_hlo_text(text: str) -> None:
    code = code_of(text)
    check_brackets(code)
    guards.check_instructions(min(code.count(" = "), code.count("\n")))
    for key, what in (("replica_count", "replicas"), ("num_partitions", "partitions")):
        if count := re.search(rf"\b{key}=(\d{{1,18}})", code):  # The parser drops these.
            guards.check_devices(int(count[1]), what)
    if elided := re.search(r"constant\(\s*\{\s*\.\.\.\s*\}", code):
        raise Refusal(
            ErrorCode.ELIDED_CONSTANT,
            f"Line {line_of(elided)}: the dump left out this constant's values ({{...}}), and XLA would read"
            ' zeros. Submit the .hlo.pb dump or lowered.as_text("hlo"), or dump with'
            " --xla_dump_large_constants.",
        )
    if not re.search(r"\bENTRY\b", code):
        raise Refusal(
            ErrorCode.INVALID_MODULE,
            "The text has no ENTRY computation. Is the file cut off? If not, write ENTRY before the"
            " computation to run.",
        )
    _check_tuple_indices(code)
    _check_parameter_numbers(code)


def line_defining(name: str, text: str) -> int | None:
    """The line of the instruction with this name or `op_name`, if there is just one."""
    found = [
        match
        for match in _DEFINITION.finditer(text)
        if match["name"] == name or f'op_name="{name}"' in match["rest"]
    ]
    return line_of(found[0]) if len(found) == 1 else None


def _check_parameter_numbers(code: str) -> None:
    """XLA's parser aborts on a gap. Without one, no number occurs more often than the one before."""
    counts = Counter(map(int, _PARAMETER.findall(code)))
    for number in sorted(counts):
        if number and counts[number] > counts[number - 1]:
            message = (
                f"A computation has parameter({number}) twice, or has it without parameter({number - 1})."
            )
            raise Refusal(ErrorCode.INVALID_MODULE, message)


def _check_tuple_indices(code: str) -> None:
    """XLA's parser never returns from an index past the end of a tuple."""
    lengths: dict[str, int | None] = {}
    for match in _DEFINITION.finditer(code):
        use = _ELEMENT.search(match["rest"])
        if use and (length := lengths.get(use["tuple"])) is not None and not 0 <= int(use["index"]) < length:
            message = f"Line {line_of(match)}: {use['tuple']:.80} has no element {use['index']}."
            raise Refusal(ErrorCode.INVALID_MODULE, message)
        lengths[match["name"]] = _tuple_length(match["rest"])


def _tuple_length(text: str) -> int | None:
    """The length of the tuple shape that `text` starts with: zero for an array, and None if unknown."""
    if not text.startswith("("):
        return 0 if _ARRAY.match(text) else None
    depth, length = 0, 1
    for mark in re.finditer(r"[][(){},]", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        length += depth == 1 and mark[0] == ","
        if not depth:
            return length
    return None
