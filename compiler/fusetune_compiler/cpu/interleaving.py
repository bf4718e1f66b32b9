"""Joins stores whose lanes take turns in memory, as a pixel's channels do, into stores of whole registers."""

from collections import defaultdict

from llvmlite import ir

from fusetune_compiler.cpu.indices import Lanes
from fusetune_compiler.cpu.memory import WINDOW, Address
from fusetune_compiler.indexing.expr import Expr
from fusetune_compiler.tiles.terms import Buffer, Memory


class Interleaver:
    """Writes the stores of one stretch of straight code."""

    def __init__(self, *, streaming: bool) -> None:
        self._streaming = streaming
        self._waiting: dict[tuple[Buffer, Expr, Lanes | None], dict[int, tuple[Address, ir.Value]]] = (
            defaultdict(dict)
        )

    def store(self, address: Address, value: ir.Value) -> None:
        memory, stride = address.buffer.memory, address.stride or 0
        streaming = self._streaming and memory is Memory.OUTPUT
        # Only a local buffer may be read by the sweep that writes it.
        if memory is Memory.LOCAL or not 1 < stride <= WINDOW:
            address.store(value, streaming=streaming)
            return
        turn = address.offset.constant % stride
        turns = self._waiting[address.buffer, address.offset - turn, address.lanes]
        turns[turn] = address, value
        if len(turns) == stride:
            turns[0][0].store_interleaved([turns[each][1] for each in range(stride)], streaming=streaming)
            turns.clear()

    def flush(self) -> None:
        for turns in self._waiting.values():
            for address, value in turns.values():
                address.store(value)
        self._waiting.clear()
