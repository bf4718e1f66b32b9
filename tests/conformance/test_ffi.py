"""Holds the offsets that handlers use to the header that jaxlib ships."""

import shutil
import subprocess

import jax
import pytest

from fusetune_compiler.cpu.ffi import API_VERSION, Field

MEMBERS = {
    "FRAME_EXTENSION": "CallFrame, extension_start",
    "FRAME_API": "CallFrame, api",
    "FRAME_CONTEXT": "CallFrame, ctx",
    "FRAME_ARGUMENT_COUNT": "CallFrame, args.size",
    "FRAME_ARGUMENTS": "CallFrame, args.args",
    "FRAME_RESULTS": "CallFrame, rets.rets",
    "BUFFER_DATA": "Buffer, data",
    "EXTENSION_TYPE": "Metadata_Extension, extension_base.type",
    "EXTENSION_METADATA": "Metadata_Extension, metadata",
    "METADATA_MAJOR": "Metadata, api_version.major_version",
    "METADATA_MINOR": "Metadata, api_version.minor_version",
    "METADATA_TRAITS": "Metadata, traits",
    "API_DESTROY_ERROR": "Api, XLA_FFI_Error_Destroy",
    "API_SCHEDULE": "Api, XLA_FFI_ThreadPool_Schedule",
}


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_offsets_are_those_of_the_header():
    claims = [
        *(f"offsetof(XLA_FFI_{MEMBERS[name]}) == {field.value}" for name, field in Field.__members__.items()),
        f"XLA_FFI_API_MAJOR == {API_VERSION[0]} && XLA_FFI_API_MINOR >= {API_VERSION[1]}",
        "XLA_FFI_Extension_Metadata == 1",
        "offsetof(XLA_FFI_ThreadPool_Schedule_Args, ctx) == 16",
        "offsetof(XLA_FFI_ThreadPool_Schedule_Args, task) == 24",
        "offsetof(XLA_FFI_ThreadPool_Schedule_Args, data) == 32",
        "offsetof(XLA_FFI_Error_Destroy_Args, error) == 16",
    ]
    source = "\n".join(["#include <xla/ffi/api/c_api.h>", *(f"static_assert({each});" for each in claims)])
    command = ["c++", "-std=c++17", "-fsyntax-only", "-I", jax.ffi.include_dir(), "-x", "c++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
