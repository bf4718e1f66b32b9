"""The custom call that is built into XLA, and launches the PTX that it is given."""

TARGET = "__gpu$xla.gpu.ptx"


def launch_config(
    name: str, ptx: str, programs: int, threads: int, shared_bytes: int
) -> dict[str, int | str]:
    """The `backend_config` of such a call. XLA passes it the operands' pointers, and then the results'."""
    return {
        "name": name,
        "kernel_type": "ptx",
        "kernel_data": ptx,
        "grid_x": programs,
        "block_x": threads,
        "shared_mem_bytes": shared_bytes,
        **dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1),
    }
