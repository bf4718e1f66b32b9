"""StableHLO's own tests. Their inputs become parameters, so that kernels compute the expected values and
constant folding does not."""

import re
from dataclasses import replace

import ml_dtypes
import numpy as np

from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_compiler.ir.ops import Op
from fusetune_compiler.passes.pipeline import optimise
from fusetune_compiler.tiles.formula import refusal
from tests.compiler.helpers import parse, run
from tests.conformance import cpu
from tests.conformance.runner import as_one_fusion, forced, nodes, through_xla

_INPUTS = re.compile(r"(%\w+)(?::\d+)? = call @inputs\(\).*")
_FEW = 40
"""Up to this many ops, each that the passes leave gets a kernel of its own."""


def _results_of(function, text):
    definition = re.search(rf"@{function}(\(\) -> .*?\n  }})", text, re.DOTALL)[1]
    return run(parse(f"func.func public @main{definition}"))


def _lifted(text):
    """The test's module with a parameter for each input, the inputs, and the expected results."""
    text = re.sub(r".*custom_call @check\..*", "", text)
    main, rest = text.split("func.func private", 1)
    inputs = []
    if call := _INPUTS.search(main):
        inputs = _results_of("inputs", text)
        types = re.findall(r"tensor<[^<>]*(?:<\w+>)?>", call[0])
        main = re.sub(
            rf"{call[1]}\b(?:#(\d+))?", lambda use: f"%input{use[1] or 0}", main.replace(call[0], "")
        )
        main = main.replace("@main()", f"@main({', '.join(f'%input{n}: {t}' for n, t in enumerate(types))})")
    return parse(f"{main}func.func private{rest}"), inputs, _results_of("expected", text)


def _agree(got, expected):
    """Floats to the few units in the last place that a chain of ops may lose."""
    if got.dtype.kind in "iub":
        return (got == expected).all()
    tolerance = (2 if got.itemsize == 2 else 32) * float(ml_dtypes.finfo(got.dtype).eps)
    got, expected = got.astype(complex), expected.astype(complex)
    typical = np.median(np.abs(expected[np.isfinite(expected)]).tolist() or 0)
    return np.isclose(got, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True).all()


def test_kernels_give_the_expected_values(shared):
    backend, checked, wrong = cpu.device().backend, 0, []
    for path in sorted((shared / "corpus/public/stablehlo_testdata").glob("*.mlir")):
        module, inputs, expected = _lifted(path.read_text())
        if any(map(refusal, module.graph.nodes[len(inputs) :])):
            module = optimise(module, backend.machine)[0]
            module = forced(module) if len(list(nodes(module.graph))) < _FEW else module
        else:
            module = replace(module, graph=as_one_fusion(module.graph))
        bodies = (node.regions[0] for node in nodes(module.graph) if node.op is Op.FUSION)
        spaces = {fingerprint(body): backend.space(body) for body in bodies}
        if kernels := {key: space.compile(space.seeds()[0]) for key, space in spaces.items()}:
            checked += 1
            wrong += [] if all(map(_agree, through_xla(module, kernels, inputs), expected)) else [path.name]
    assert not wrong
    assert checked >= 60
