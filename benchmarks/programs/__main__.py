"""Writes the benchmark programs as HLO: `python -m benchmarks.programs FOLDER`."""

import argparse
from pathlib import Path

import jax

from benchmarks.programs import dots, layers, science, steps  # noqa: F401
from benchmarks.programs.registry import PROGRAMS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
for function, arguments in PROGRAMS.items():
    (folder / f"{function.__name__}.hlo").write_text(jax.jit(function).lower(*arguments).as_text("hlo"))
