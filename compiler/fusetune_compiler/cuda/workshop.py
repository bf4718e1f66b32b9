"""Assembles kernels side by side, each in a process of its own and under a time limit."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict

from fusetune_compiler.backend import Unsupported
from fusetune_compiler.cuda import assemble
from fusetune_compiler.cuda.assemble import Ptx, Source

SECONDS = 20.0
"""The largest patches take a quarter of this. A kernel that takes longer spills too much to win."""

Assembler = Callable[[Source], Ptx]


def in_subprocess(source: Source, seconds: float = SECONDS) -> Ptx:
    command, request = [sys.executable, "-P", "-m", assemble.__name__], json.dumps(asdict(source))
    try:
        done = subprocess.run(command, input=request, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise Unsupported(f"it did not compile in {seconds:g} s") from None
    if done.returncode:  # Triton has faults of its own at some tile sizes, and they cost only those.
        raise Unsupported(f"Triton failed with status {done.returncode}: {done.stderr.strip()[-300:]}")
    return Ptx(**json.loads(done.stdout))


class Workshop:
    """Remembers each outcome. Nothing runs between calls, so nothing disturbs a measurement."""

    def __init__(self, assembler: Assembler, width: int) -> None:
        self._assembler = assembler
        self._width = width
        self._outcomes: dict[Source, Future[Ptx]] = {}

    def get(self, wanted: Iterable[Source], likely: Iterable[Source]) -> list[Ptx]:
        """If any of `wanted` is new, cores that would be idle assemble what is `likely` to be wanted next."""
        sources = list(wanted)
        if batch := dict.fromkeys(source for source in sources if source not in self._outcomes):
            spare = (source for source in likely if source not in self._outcomes)
            while len(batch) < self._width and (source := next(spare, None)):
                batch[source] = None
            with ThreadPoolExecutor(self._width) as pool:
                self._outcomes |= {source: pool.submit(self._assembler, source) for source in batch}
        return [self._outcomes[source].result() for source in sources]
