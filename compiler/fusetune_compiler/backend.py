"""What a back end offers the search, and what it hands back."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

from fusetune_compiler.ir.graph import Graph
from fusetune_compiler.ir.types import TensorType
from fusetune_schemas.config import Knobs

if TYPE_CHECKING:
    from fusetune_compiler.passes.base import Pass

S = TypeVar("S")


@dataclass(frozen=True)
class Machine:
    """The figures of a device that the cost model needs."""

    bytes_per_second: float
    flops_per_second: float
    """Elementwise additions, which are the unit of `Op.cost`."""
    dot_flops_per_second: float
    launch_seconds: float
    max_buffers: int
    """The most operands and results that one fusion may have."""
    fuses_dots: bool = True
    """False to leave dots and convolutions to XLA's libraries."""
    sorts_fast: bool = True
    """Whether XLA's own sort beats a network of kernels."""
    passes: tuple["Pass", ...] = ()
    """The back end's own, for merges that only its kernels gain by."""


@dataclass(frozen=True)
class Call:
    """One XLA custom call, in the typed FFI convention.

    Buffers are numbered: the fusion's inputs, then its outputs, then the kernel's scratch. The code
    receives the call's operands and then its results as one list of pointers, uses the first
    `len(reads) + len(writes)` of them, and ignores the rest. Each buffer is written by one call.
    """

    target: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    config: Mapping[str, int | str] = field(default_factory=dict)
    """The call's `backend_config`. Integers are 32 bits wide."""


@dataclass(frozen=True)
class Kernel:
    """A compiled fusion."""

    calls: tuple[Call, ...]
    launches: int
    source: str
    """The generated code, for people to read."""
    scratch: tuple[TensorType, ...] = ()
    objects: Mapping[str, bytes] = field(default_factory=dict)
    """Native code to link before the calls can run, by the target that it defines."""
    updates: Mapping[int, int] = field(default_factory=dict)
    """For an output that is only partly written, the input whose buffer it must take."""
    in_place: frozenset[tuple[int, int]] = frozenset()
    """The (output, input) pairs that may share a buffer. Both are counted from zero, as in `updates`."""


class Unsupported(Exception):
    """This fusion, or this candidate for it, is beyond the back end. The message says why."""


def distinct(schedules: Iterable[S], code: Callable[[S], Hashable], known: Iterable[S] = ()) -> list[S]:
    """The schedules that are supported, and give code unlike each other's and that of the `known` ones.
    If there are none of either, the first one's reason is raised."""
    seen, found, refusals = set(map(code, known)), [], []
    for schedule in schedules:
        try:
            if (own := code(schedule)) not in seen:
                seen.add(own)
                found.append(schedule)
        except Unsupported as refusal:
            refusals.append(refusal)
    if not seen:
        raise refusals[0]
    return found


class Space(Protocol):
    """The candidates for one fusion."""

    def seeds(self) -> Sequence[Knobs]:
        """A few candidates that differ in kind, the cost model's favourite first."""

    def neighbours(self, knobs: Knobs) -> Sequence[Knobs]:
        """Candidates one step from `knobs`, the most promising first."""

    def compile(self, knobs: Knobs) -> Kernel:
        """Raises `Unsupported` for a candidate that is not worth timing."""


class Backend(Protocol):
    @property
    def machine(self) -> Machine: ...

    def space(self, fusion: Graph) -> Space:
        """Raises `Unsupported` for a fusion that must stay with XLA."""
