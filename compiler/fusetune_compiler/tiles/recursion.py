"""Room for the passes that recurse once for each op of a chain."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_FRAMES = 10_000


@contextmanager
def deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
