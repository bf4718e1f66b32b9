"""Gathers what `make gpu-check` needs on an offline machine that has JAX for CUDA, Triton and llvmlite."""

import argparse
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

THERE_ALREADY = {"jax", "llvmlite", "ml-dtypes", "numpy"}
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 36))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kit", type=Path, help="the folder to fill")
    parser.add_argument("--suite", type=Path, help="a folder of modules to take along, if it exists")
    parser.add_argument("--python-version", default="3.12", help="that of the GPU machine")
    options = parser.parse_args()

    wheels = options.kit / "wheels"
    shutil.rmtree(wheels, ignore_errors=True)
    dependencies = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [each for each in dependencies if Requirement(each).name not in THERE_ALREADY]
    pip = [sys.executable, "-m", "pip", "--quiet"]
    machine = [f"--python-version={options.python_version}", *(f"--platform={each}" for each in PLATFORMS)]
    download = ["download", "--only-binary=:all:", "--constraint=constraints.txt", f"--dest={wheels}"]
    subprocess.run([*pip, *download, *machine, *wanted, "pytest", "pytest-xdist"], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={wheels}", "."], check=True)
    if options.suite and options.suite.is_dir():
        shutil.copytree(options.suite, options.kit / "suite", dirs_exist_ok=True)
    size = sum(file.stat().st_size for file in options.kit.rglob("*"))
    print(f"Copy this tree with {options.kit} ({size / 2**20:.0f} MiB), and run `make gpu-check` there.")


if __name__ == "__main__":
    main()
