"""Input ranges, read off sample inputs."""

import re
import zipfile
from pathlib import Path

import numpy as np

from fusetune_schemas.options import InputRange
from fusetune_schemas.problems import ProblemCode, Rejection


def ranges_of_samples(path: Path) -> list[InputRange]:
    """The range of the finite elements of each array in `numpy.savez(path, *inputs)`."""
    if not zipfile.is_zipfile(path):
        raise _bad(path, "is not an .npz file")
    with np.load(path) as samples:
        try:
            arrays = {name: np.asarray(samples[name]) for name in samples.files}
        except (ValueError, zipfile.BadZipFile) as error:
            raise _bad(path, f"cannot be read: {error}") from None
    ranges = []
    for name, array in arrays.items():
        if not (numbered := re.fullmatch(r"arr_(\d+)", name)):
            raise _bad(path, f"has an array {name!r}, which names no parameter; call parameter N arr_N")
        if array.dtype.kind not in "biuf":
            raise _bad(path, f"holds {name} as {array.dtype}, which has no range; save bfloat16 as float32")
        if (finite := array[np.isfinite(array)]).size:
            ranges.append(
                InputRange(parameter=int(numbered[1]), low=finite.min().item(), high=finite.max().item())
            )
    return ranges


def _bad(path: Path, fault: str) -> Rejection:
    return Rejection(ProblemCode.INVALID_REQUEST, f"{path} {fault}.")
