"""Where an instruction came from: its name, and its place in the submitted text."""

import re

from jax.extend.mlir import ir

from fusetune_schemas.errors import Refusal

# With a colon, it is a path and a line. HLO's metadata fuses a name with one of those.
_NAMED = re.compile(r'loc\((?:fused\[)?"([^"]*)"(?!:)')
_IN_TEXT = re.compile(r'loc\("-":(\d+):')


class Located(Refusal):
    """A refusal that says where it arose."""

    def __init__(self, cause: Refusal, name: str, line: int | None = None) -> None:
        place = f"Line {line}" if line else f"At {name:.120}"
        super().__init__(cause.code, f"{place}: {cause.message}")
        self.cause, self.name = cause, name


def name_of(location: ir.Location) -> str:
    named = _NAMED.match(str(location))
    return named[1] if named else ""


def located(refusal: Refusal, location: ir.Location) -> Refusal:
    """`refusal`, saying where it arose, unless an instruction further in has said so."""
    name, line = name_of(location), _IN_TEXT.match(str(location))
    if isinstance(refusal, Located) or not (name or line):
        return refusal
    return Located(refusal, name, int(line[1]) if line else None)
