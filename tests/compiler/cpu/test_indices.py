import ctypes
from collections import ChainMap

import pytest
from llvmlite import ir

from fusetune_compiler.cpu import flow, host, link, llvm
from fusetune_compiler.cpu.indices import Indices
from fusetune_compiler.cpu.math.primitives import I64
from fusetune_compiler.indexing.expr import Variable
from fusetune_compiler.indexing.maps import Constraint


@pytest.mark.parametrize(("low", "high"), [(-40, -30), (-20, -12), (-27, -9), (-15, 80), (0, 80)])
def test_a_condition_on_an_index_holds_just_where_it_should(low, high):
    module, counter = ir.Module(), Variable("counter", 3)
    builder = flow.define(module, "holds", [I64], I64, linkage="external")
    indices = Indices(builder, ChainMap({counter: builder.function.args[0]}))
    builder.ret(builder.zext(indices.holds(Constraint(counter.expr * 9 - 27, low, high), None), I64))
    library = link.link(f"holds {low} {high}", llvm.object_code(module, host.isa()), "holds")
    holds = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["holds"])
    assert [holds(value) for value in range(3)] == [low <= value * 9 - 27 <= high for value in range(3)]
