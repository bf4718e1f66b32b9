from dataclasses import replace

import jax.numpy as jnp

from fusetune_compiler.cpu import host
from fusetune_compiler.cpu.backend import CpuBackend
from fusetune_schemas.config import FusionKind
from tests.compiler.helpers import MACHINE
from tests.compiler.passes.helpers import array, fuse

TREE = [array(40, 30), array(30), array(7, 9, 11)] * 4


def descend(rate, parameters, gradients):
    return [p - rate * g for p, g in zip(parameters, gradients, strict=True)]


def test_updates_of_many_shapes_share_one_launch_and_equal_shapes_share_their_code():
    (fusion,), _ = fuse(descend, array(), TREE, TREE)
    assert (fusion["kind"], len(fusion.operands)) == (FusionKind.HORIZONTAL, 2 * len(TREE) + 1)
    space = CpuBackend(host.isa(), threads=2).space(fusion.regions[0])
    kernel = space.compile(space.seeds()[0])
    assert kernel.launches == 1
    assert "routine2 " in kernel.source
    assert "routine3" not in kernel.source
    assert not kernel.scratch


def test_the_sums_of_a_global_norm_share_a_fusion():
    found, _ = fuse(lambda tree: jnp.stack([(each * each).sum() for each in tree]), TREE)
    assert [len(fusion.operands) for fusion in found] == [len(TREE)]


def test_the_limit_on_buffers_holds():
    found, _ = fuse(descend, array(), TREE, TREE, machine=replace(MACHINE, max_buffers=13))
    assert max(len(fusion.operands) + len(fusion.types) for fusion in found) == 13
    assert sum(len(fusion.types) for fusion in found) == len(TREE)


def test_large_fusions_gain_nothing_by_sharing_a_launch():
    found, _ = fuse(lambda x, y: (jnp.exp(x), jnp.exp(y)), array(4096, 1024), array(4096, 1023))
    assert len(found) == 2


def test_temporaries_are_not_all_kept_alive_together():
    found, reasons = fuse(lambda tree: [jnp.sort(each) * 2 for each in tree], [array(200, 200)] * 6)
    assert len(found) > 1
    assert "would keep too many temporaries alive at once" in reasons
