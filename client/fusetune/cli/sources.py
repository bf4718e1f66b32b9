"""Which files `fusetune tune` reads, and where it writes each result."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fusetune.failures import Exit, Failure

_SUFFIXES = (".hlo", ".mlir", ".mlirbc", ".pb", ".jaxexport")
_DUMPED = re.compile(r"(?P<number>module_\d+)\.(?P<name>.+?)\.before_optimizations\.(?P<form>hlo\.pb|txt)")


def plan(paths: Sequence[Path], where: str | None, *, is_single: bool) -> dict[Path, Path]:
    """Each module with its `.tuned` file. `where` is that file, or a folder."""
    output = Path(where or "")
    modules = list(dict.fromkeys(file for path in paths for file in _modules(path)))
    if is_single and where and not where.endswith("/") and not output.is_dir():
        outputs = {modules[0]: output}
    elif output.exists() and not output.is_dir():
        raise Failure(Exit.USAGE, f"Here -o names a folder, and {output} is a file.")
    else:
        outputs = {module: output / f"{name}.tuned" for module, name in _names(modules).items()}
    writers: dict[Path, Path] = {}
    for module, tuned in outputs.items():
        if tuned.exists() and any(map(tuned.samefile, modules)):
            raise Failure(Exit.USAGE, f"The output would overwrite {tuned}. Name another with -o.")
        if (other := writers.setdefault(tuned, module)) != module:
            raise Failure(Exit.USAGE, f"{other} and {module} would both be written to {tuned}.")
    return outputs


def _modules(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    if any(re.match(r"module_\d+\..*_optimizations", file.name) for file in files):
        found = _dumped(files)
        wanted = "before_optimizations file. Dump with --xla_dump_hlo_as_proto"
    else:
        found = [file for file in files if _unzipped(file).suffix in _SUFFIXES]
        wanted = f"file that ends in {', '.join(_SUFFIXES)}"
    if not found:
        raise Failure(Exit.USAGE, f"The folder {path} has no {wanted}.")
    return found


def _dumped(files: Sequence[Path]) -> list[Path]:
    """One file for each module, as it was before XLA's passes. Text may have lost its large constants."""
    chosen: dict[tuple[str, ...], Path] = {}
    for file in files:
        if match := _DUMPED.fullmatch(_unzipped(file).name):
            module = match.group("number", "name")
            if match["form"] != "txt" or module not in chosen:
                chosen[module] = file
    return list(chosen.values())


def _names(modules: Sequence[Path]) -> dict[Path, str]:
    """A file's suffix, and a dump's number, which changes from run to run, are kept only where needed."""
    spellings = {module: _spellings(_unzipped(module)) for module in modules}
    counts = Counter(short for short, _ in spellings.values())
    return {module: short if counts[short] == 1 else long for module, (short, long) in spellings.items()}


def _spellings(file: Path) -> tuple[str, str]:
    if match := _DUMPED.fullmatch(file.name):
        return match["name"], f"{match['number']}.{match['name']}"
    return file.stem, file.name


def _unzipped(path: Path) -> Path:
    return Path(path.name.removesuffix(".gz"))
