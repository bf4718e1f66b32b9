"""A submitted module on its way in: unzipped, measured and hashed, but never parsed."""

import gzip
import hashlib
import zlib
from dataclasses import dataclass
from typing import IO, cast

from fusetune_schemas.problems import ProblemCode, Rejection
from fusetune_store.chunks import CHUNK_BYTES

_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Upload:
    file: IO[bytes]
    sha256: str

    def open(self) -> IO[bytes]:
        self.file.seek(0)
        return self.file


def is_gzipped(file: IO[bytes]) -> bool:
    file.seek(0)
    magic = file.read(len(_GZIP_MAGIC))
    file.seek(0)
    return magic == _GZIP_MAGIC


def inspect(file: IO[bytes], limit: int) -> Upload:
    """The module in a seekable `file`, which may be gzipped and must stay open."""
    if is_gzipped(file):
        file = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb"))
    sha256, size = hashlib.sha256(), 0
    try:
        while data := file.read(CHUNK_BYTES):
            size += len(data)
            check_size(size, limit)
            sha256.update(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Rejection(ProblemCode.INVALID_BODY, f"The module's gzip data is damaged: {error}.") from None
    if size == 0:
        raise Rejection(ProblemCode.INVALID_BODY, "The module is empty.")
    return Upload(file, sha256.hexdigest())


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Rejection(
            ProblemCode.TOO_LARGE,
            f"The module is over the limit of {limit:,} bytes, unzipped (FUSETUNE_MAX_MODULE_BYTES). "
            "Pass weights as parameters rather than as constants.",
        )
