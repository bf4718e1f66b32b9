"""Runs CPU kernels as XLA would, but in a child process and between pages that may not be touched. A read or
write out of bounds, a crash or a hang then fails one test."""

import ctypes
import itertools
import mmap
import os
import signal
import warnings
from ctypes import CFUNCTYPE, addressof, c_size_t, c_uint64, c_void_p
from dataclasses import replace

import numpy as np

from fusetune_compiler.cpu import host, link
from fusetune_compiler.cpu.backend import CpuBackend
from fusetune_compiler.cpu.ffi import Field
from tests.conformance.runner import Device

HOST = host.isa()
AVX2 = replace(HOST, features=frozenset(name for name in HOST.features if "512" not in name))

_SCRATCH_ALIGNMENT, _FENCE, _CANARY, _SECONDS = 64, 1 << 20, 0xA5, 60
_libc = ctypes.CDLL(None)
_libraries = itertools.count()


def device(isa=HOST, threads=3):
    return Device(CpuBackend(isa, threads), execute)


class _Fenced:
    """A copy of an array, right up against the fence before it or the one after."""

    def __init__(self, array, at_end, alignment):
        size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, size + 2 * _FENCE), np.uint8)
        for start in (0, _FENCE + size):
            assert not _libc.mprotect(c_void_p(whole.ctypes.data + start), c_size_t(_FENCE), 0)
        pages = whole[_FENCE:-_FENCE]
        start = (size - array.nbytes) // alignment * alignment if at_end else 0
        before, own, after = np.split(pages, [start, start + array.nbytes])
        before[:] = after[:] = _CANARY
        self._slack = before, after
        self.array = own.view(array.dtype).reshape(array.shape)
        self.array[...] = array

    @property
    def intact(self):
        return all((each == _CANARY).all() for each in self._slack)


def execute(kernel, inputs, buffers, aliases):
    # The runner tries each kernel with two poisons, and so against both fences.
    at_end = bool(buffers[0].tobytes()[0])
    outputs = len(buffers) - len(kernel.scratch)
    fenced = [_Fenced(array, at_end, array.itemsize) for array in (*inputs, *buffers[:outputs])]
    fenced += [_Fenced(array, at_end, _SCRATCH_ALIGNMENT) for array in buffers[outputs:]]
    for output, source in aliases.items():
        fenced[len(inputs) + output] = fenced[source]
    libraries = {
        target: link.link(f"conformance{next(_libraries)}", code, link.ENTRY)
        for target, code in kernel.objects.items()
    }
    with warnings.catch_warnings(action="ignore"):  # JAX warns of forks, and the child runs none of it.
        child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)
            signal.alarm(_SECONDS)
            for call in kernel.calls:
                operands, results = ([fenced[n].array for n in each] for each in (call.reads, call.writes))
                _call(libraries[call.target][link.ENTRY], operands, results)
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert not status, f"the kernel ended with {signal.Signals(-status).name if status < 0 else 'an error'}"
    assert all(each.intact for each in fenced), "the kernel writes outside a buffer"
    for number, array in enumerate(inputs):
        kept = number in aliases.values() or fenced[number].array.tobytes() == array.tobytes()
        assert kept, f"the kernel changes input {number}"
    return [each.array.copy() for each in fenced[len(inputs) :][:outputs]]


@CFUNCTYPE(c_void_p, ctypes.POINTER(c_void_p))
def _schedule(arguments):
    """Stands in for XLA's thread pool. The last two fields are a task and its data."""
    _libc.pthread_create(ctypes.byref(c_void_p()), None, c_void_p(arguments[3]), c_void_p(arguments[4]))


def _call(handler, operands, results):
    alive = []

    def record(words):
        alive.append((c_uint64 * (max(words, default=0) // 8 + 32))())
        for offset, word in words.items():
            alive[-1][offset // 8] = word
        return addressof(alive[-1])

    def table(arrays):
        return record({8 * n: record({Field.BUFFER_DATA: a.ctypes.data}) for n, a in enumerate(arrays)})

    frame = {
        Field.FRAME_API: record({Field.API_SCHEDULE: ctypes.cast(_schedule, c_void_p).value}),
        Field.FRAME_ARGUMENT_COUNT: len(operands),
        Field.FRAME_ARGUMENTS: table(operands),
        Field.FRAME_RESULTS: table(results),
    }
    assert not CFUNCTYPE(c_void_p, c_void_p)(handler)(record(frame))
