"""Reads the GPU's own clock, by a kernel that takes its turn in the stream like any other."""

import jax
import numpy as np

from fusetune_compiler.cuda.custom_call import TARGET, launch_config

PTX = """\
.version 8.3
.target sm_80
.address_size 64

.visible .entry fusetune_stamp(.param .u64 wait, .param .u64 stamp)
{
    .reg .pred %waiting;
    .reg .u32 %low;
    .reg .u64 %address, %until, %now;

    ld.param.u64 %address, [wait];
    cvta.to.global.u64 %address, %address;
    ld.global.u32 %low, [%address];
    cvt.u64.u32 %until, %low;
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %waiting, %now, %until;
    @%waiting bra again;

    ld.param.u64 %address, [stamp];
    cvta.to.global.u64 %address, %address;
    st.global.u64 [%address], %now;
    ret;
}
"""


@jax.jit
def stamp(wait: jax.Array) -> jax.Array:
    """Hold up the stream for `wait`, a uint32 of nanoseconds, and then read the clock. See `nanoseconds`."""
    config = launch_config("fusetune_stamp", PTX, programs=1, threads=1, shared_bytes=0)
    call = jax.ffi.ffi_call(TARGET, jax.ShapeDtypeStruct((2,), np.uint32))
    time: jax.Array = call(
        wait, **{key: np.int32(v) if isinstance(v, int) else v for key, v in config.items()}
    )
    return time


def nanoseconds(time: jax.Array) -> int:
    return int(np.asarray(time).view(np.uint64)[0])
