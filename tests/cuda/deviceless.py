"""Compiles with XLA:GPU for an H100 that is not there."""

from functools import cache

import jax
from jax.experimental import topologies

_LIMITS = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "registers_per_core_limit": 1 << 16,
    "registers_per_block_limit": 1 << 16,
    "core_count": 132,
    "fpus_per_core": 128,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
    "memory_bandwidth": 3 * 10**12,
    "l2_cache_size": 50 << 20,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 << 30,
}


@cache
def _device():
    limits = " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    model = "cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }"
    versions = 'driver_version: "13.0.0" runtime_version: "13.0.0"'
    config = f'gpu_device_info {{ {limits} {model} {versions} }} platform_name: "CUDA"'
    config += " dnn_version_info { major: 9 minor: 10 }"
    return topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]


def compile_for_h100(function, arrays, donated=(), **options):
    """`arrays` need only a shape and a type."""
    sharding = jax.sharding.SingleDeviceSharding(_device())
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding) for each in arrays]
    return jax.jit(function, donate_argnums=donated).lower(*shapes).compile(options)
