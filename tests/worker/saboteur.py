"""A lab whose back end misbehaves. A fusion's size says how, so one sandbox serves all tests."""

import ctypes
import os
from dataclasses import dataclass
from enum import IntEnum

from fusetune_compiler.backends import open_backend
from fusetune_compiler.ir.build import full
from fusetune_compiler.ir.ops import Op
from fusetune_worker.lab.lab import Lab
from fusetune_worker.sandbox.server import serve


class Sabotage(IntEnum):
    CRASH_AND_HANG = 401
    LIE = 402
    RAISE = 403


class Plant(IntEnum):
    RIGHT = 0
    WRONG = 1
    CRASH = 2
    HANG = 3


SEEDS = {
    Sabotage.CRASH_AND_HANG: (Plant.CRASH, Plant.HANG, Plant.RIGHT),
    Sabotage.LIE: (Plant.WRONG, Plant.RIGHT),
}


@dataclass(frozen=True)
class Backend:
    real: object

    @property
    def machine(self):
        return self.real.machine

    def space(self, fusion):
        width = max(fusion.results[0].shape, default=0)
        assert width != Sabotage.RAISE, "planted bug"
        if width in SEEDS:
            return Treacherous(
                SEEDS[width], self.real.space(fusion), self.real.space(without_exponentials(fusion))
            )
        return self.real.space(fusion)


@dataclass(frozen=True)
class Treacherous:
    plants: tuple
    right: object
    wrong: object

    def seeds(self):
        return [{"plant": plant} for plant in self.plants]

    def neighbours(self, knobs):
        return []

    def compile(self, knobs):
        if knobs["plant"] == Plant.CRASH:
            os.abort()
        if knobs["plant"] == Plant.HANG:
            ctypes.PyDLL(None).pause()
        space = self.wrong if knobs["plant"] == Plant.WRONG else self.right
        return space.compile(space.seeds()[0])


def without_exponentials(graph):
    """Wrong, and so much less work that it is sure to win."""
    return graph.rewrite(lambda node: full(node.type, 1) if node.op is Op.EXP else node)


if __name__ == "__main__":
    serve(Lab(lambda target: Backend(open_backend(target))))
