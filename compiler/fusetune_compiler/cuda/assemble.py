"""From Triton source to PTX, with what `ptxas` says that it needs. No GPU is involved.

Run as a program, this reads a `Source` and writes a `Ptx`, both as JSON. It imports little, to start quickly.
"""

import json
import linecache
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

PTX_VERSION = 83
"""That of CUDA 12.3. A driver refuses PTX that is newer than itself."""


@dataclass(frozen=True)
class Source:
    text: str
    name: str
    pointers: tuple[str, ...]
    """The element type of each parameter, by NumPy's name."""
    warps: int
    capability: int
    registers: int | None
    """The most for a thread, unless that is left to the assembler."""


@dataclass(frozen=True)
class Ptx:
    text: str
    shared_bytes: int
    registers: int
    """For each thread, as are the bytes that are spilled."""
    spilled_bytes: int


def define(text: str, name: str) -> Any:
    """The function `name` of generated source. Triton reads a function's text back through `linecache`."""
    filename = f"<{name}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    namespace: dict[str, Any] = {"__name__": name}
    exec(compile(text, filename, "exec"), namespace)
    return namespace[name]


def assemble(source: Source) -> Ptx:
    text, metadata = _triton_ptx(source)
    text = _for_xla(text, len(source.pointers))
    report = ptxas(text)

    def count(pattern: str) -> int:
        return max(map(int, re.findall(pattern, report)))

    return Ptx(text, metadata["shared"], count(r"Used (\d+) registers"), count(r"(\d+) bytes spill stores"))


def ptxas(text: str) -> str:
    """The assembler's report. Raises `CalledProcessError` for PTX that a driver would refuse."""
    from triton import knobs

    (target,) = re.findall(r"^\.target (\w+)", text, re.MULTILINE)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(text)
        command = [knobs.nvidia.ptxas.path, "--verbose", f"--gpu-name={target}", "kernel.ptx"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr


def _triton_ptx(source: Source) -> tuple[str, dict[str, Any]]:
    """Triton's stages are run one by one. `triton.compile` would first hash its own library for its cache,
    which takes longer than most kernels do, and then assemble a cubin that XLA does not accept."""
    import triton.language as tl
    from triton._C.libtriton import ir
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend

    kernel = define(source.text, source.name)
    signature = {
        name: f"*{getattr(tl, dtype).mangle()}"
        for name, dtype in zip(kernel.arg_names, source.pointers, strict=True)
    }
    # XLA aligns every buffer to 16 bytes or more. Unless it is told so, Triton makes no vector loads.
    aligned = {(number,): [["tt.divisibility", 16]] for number in range(len(signature))}
    tree, target = ASTSource(kernel, signature, {}, aligned), GPUTarget("cuda", source.capability, 32)
    backend = make_backend(target)
    options = backend.parse_options(
        {
            "num_warps": source.warps,
            "maxnreg": source.registers,
            "ptx_version": PTX_VERSION,
            "enable_reflect_ftz": False,  # Stock XLA keeps denormals on a GPU.
            "sanitize_overflow": False,
        }
    )
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = tree.make_ir(
        target, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )
    stages: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    backend.add_stages(stages, options, tree.language)
    for stage in ("ttir", "ttgir", "llir", "ptx"):
        module = stages[stage](module, metadata)
    return module, metadata


def _for_xla(text: str, pointers: int) -> str:
    """Without debugging information, and without the scratch pointers that Triton's own launcher appends."""
    text = re.split(r"\n\s*\.(?:file|section)\s", text)[0]
    text = re.sub(r"\n\s*\.loc\s.*|[ \t]*//.*", "", text)
    entry = re.search(r"\.entry \w+\((.*?)\n\)", text, re.DOTALL)
    assert entry is not None
    parameters = entry[1].split(",")
    text = text[: entry.start(1)] + ",".join(parameters[:pointers]) + text[entry.end(1) :]
    if any(re.search(rf"\b{parameter.split()[-1]}\b", text) for parameter in parameters[pointers:]):
        raise ValueError("the kernel uses Triton's scratch memory, which XLA does not pass")
    return re.sub(r"\n\s*\n", "\n", text) + "\n"


if __name__ == "__main__":
    json.dump(asdict(assemble(Source(**json.load(sys.stdin)))), sys.stdout)
