"""Loads object code into this process, and tells XLA of it."""

import ctypes
import threading
from functools import cache

import jax
import llvmlite.binding as llvm

ENTRY = "handler"
"""The symbol of the FFI handler in every kernel's object code."""

_lock = threading.Lock()
# XLA cannot forget a target, so its code stays loaded for good.
_libraries: dict[str, llvm.ResourceTracker] = {}


@cache
def _jit() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


def link(name: str, object_code: bytes, symbol: str) -> llvm.ResourceTracker:
    """The library gives the address of `symbol` by subscript, and unloads when it is collected."""
    builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
    return builder.export_symbol(symbol).link(_jit(), name)


def register(target: str, object_code: bytes) -> None:
    """Make `target` callable as a custom call. Targets are named by their code's hash, so once is enough."""
    with _lock:
        if target not in _libraries:
            library = _libraries[target] = link(target, object_code, ENTRY)
            handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library[ENTRY])
            jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(handler), platform="cpu")
