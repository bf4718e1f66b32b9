"""LLVM IR in, object code out."""

from functools import cache

import llvmlite.binding as llvm
from llvmlite import ir

from fusetune_compiler.cpu.host import Isa


@cache
def _machine(isa: Isa) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # A named processor would bring extensions of its own, which `isa` does not promise.
    return llvm.Target.from_triple(isa.triple).create_target_machine(
        cpu="x86-64" if isa.is_x86 else "generic",
        features=",".join(f"+{name}" for name in sorted(isa.features)),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def optimise(module: ir.Module | str, isa: Isa) -> llvm.ModuleRef:
    """Clean up after the renderer, which has already vectorised and unrolled all that it wants to."""
    machine = _machine(isa)
    parsed = llvm.parse_assembly(str(module))
    parsed.triple = isa.triple
    parsed.data_layout = str(machine.target_data)
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def object_code(module: ir.Module | str, isa: Isa) -> bytes:
    return bytes(_machine(isa).emit_object(optimise(module, isa)))


def assembly(module: ir.Module | str, isa: Isa) -> str:
    return str(_machine(isa).emit_assembly(optimise(module, isa)))
