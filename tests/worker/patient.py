"""What the sandbox tests run in their sandboxes."""

import ctypes
import os
import sys

from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_worker.sandbox.server import serve


class Patient:
    def reverse(self, data: bytes) -> bytes:
        print("noise on standard output")
        return data[::-1]

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def pid(self) -> int:
        return os.getpid()

    def refuse(self) -> None:
        raise Refusal(ErrorCode.DYNAMIC_SHAPE, "No.")

    def divide(self, by: int) -> float:
        return 1 / by

    def abort(self) -> None:
        print("Check failed: last words", file=sys.stderr, flush=True)
        os.abort()

    def hang(self) -> None:
        print("hanging", flush=True)
        ctypes.PyDLL(None).pause()  # As XLA's parser does, it holds the interpreter's lock.

    def bloat(self) -> None:
        self.ballast = b"x" * 2**28
        self.hang()


if __name__ == "__main__":
    serve(Patient())
