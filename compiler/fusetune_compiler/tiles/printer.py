"""A tile program as text, for people."""

from collections.abc import Iterator

from fusetune_compiler.indexing.expr import Expr, Runtime
from fusetune_compiler.tiles.program import Accumulate, Close, Let, Loop, Open, Program, Routine, statements
from fusetune_compiler.tiles.terms import Apply, Constant, Index, Load, Result, Store, Term, Within


def show(program: Program) -> str:
    lines = [f"{buffer}: {buffer.type}" for buffer in program.buffers]
    numbers: dict[Routine, int] = {}
    for launch in program.launches:
        lines.append(f"launch {launch.programs} programs")
        for part in launch.parts:
            number = numbers.setdefault(part.routine, len(numbers))
            lines.append(f"  routine{number}({', '.join(map(str, part.buffers))})")
    for routine, number in numbers.items():
        blocks = ", ".join(f"{block.axis}: {block.size}" for block in routine.grid.blocks)
        windows = (f"  {w.axis} in {w.granule} * [{w.start}, {w.stop})" for w in routine.grid.windows)
        lines += ["", f"routine{number} blocks({blocks})", *windows, *_routine(routine)]
    return "\n".join(lines)


def _routine(routine: Routine) -> Iterator[str]:
    names: dict[Term, str] = {}

    def name(term: Term) -> str:
        if isinstance(term, Result):
            return name(term.reduction) + (f".{term.position}" if len(term.reduction.values) > 1 else "")
        return names.setdefault(term, f"v{len(names)}")

    def index(expr: Expr) -> str:
        text = str(expr)
        for atom in expr.atoms():
            if isinstance(atom, Runtime):
                text = text.replace(str(atom), f"clamp({name(atom.source)}, {atom.limit})", 1)
        return text

    def definition(term: Term) -> str:
        match term:
            case Constant():
                return f"{term.value}"
            case Index():
                return index(term.expr)
            case Within(constraint):
                return f"{constraint.low} <= {index(term.expr)} <= {constraint.high}"
            case Load(buffer, offset):
                return f"{buffer}[{index(offset)}]"
        assert isinstance(term, Apply)
        arguments = [name(argument) for argument in term.arguments]
        return (
            f" {term.direction.value} ".join(arguments)
            if term.direction
            else f"{term.op}({', '.join(arguments)})"
        )

    yield from (f"  {buffer}: {buffer.type}" for buffer in routine.locals)
    for sweep in routine.sweeps:
        tile = ", ".join(f"{axis}: {size} of {axis.extent}" for axis, size in sweep.tiling.tile.items())
        yield f"  sweep tile({tile})" + (
            f" lanes({lane}: {sweep.tiling.width})" if (lane := sweep.tiling.lane) else ""
        )
        for statement, loops in statements(sweep.body):
            match statement:
                case Let(term, value):
                    text = f"{name(term)}: {term.dtype} = {definition(value)}"
                case Store(buffer, offset, value):
                    text = f"{buffer}[{index(offset)}] = {name(value)}"
                case Open(reduction):
                    kind = "dot" if reduction.factors else reduction.reducer.op or "selection"
                    text = f"open {name(reduction)}: {kind} over {', '.join(map(str, reduction.bound))}"
                case Accumulate(reduction):
                    text = f"{name(reduction)} takes {', '.join(map(name, reduction.values))}"
                case Close(reduction):
                    text = f"close {name(reduction)}"
                case Loop(axis):
                    text = f"for {axis}"
            yield "  " * (len(loops) + 2) + text
