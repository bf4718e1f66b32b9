"""Tunes causal attention, and times it beside stock XLA and, on a GPU, cuDNN's fused attention."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.modules import in_fresh_process, tune
from fusetune_schemas.options import DEFAULT_BUDGET
from fusetune_worker.devices import exclusive, find_devices

SHAPES = {"cuda": ((4, 2048, 16, 128), "bfloat16"), "cpu": ((1, 512, 8, 64), "float32")}
"""Batch, length, heads and width."""


def lower(platform: str) -> str:
    import jax

    attention = jax.jit(partial(jax.nn.dot_product_attention, is_causal=True))
    return attention.lower(*[jax.ShapeDtypeStruct(*SHAPES[platform])] * 3).as_text()


def race(platform: str, tuned: Path) -> dict[str, float]:
    """Seconds per call."""
    import jax

    import fusetune
    from fusetune_worker.lab.timing import Runner, elapsed, interleave

    def stock(implementation: str) -> jax.stages.Wrapped:
        options = {"is_causal": True, "implementation": implementation}
        return jax.jit(lambda *heads: [jax.nn.dot_product_attention(*heads, **options)])

    functions = {"stock": stock("xla"), "tuned": fusetune.load(tuned)}
    if platform == "cuda":
        functions["cudnn"] = stock("cudnn")
    arguments = [jax.random.normal(jax.random.key(seed), *SHAPES[platform]) for seed in range(3)]
    times = interleave([Runner(function, arguments) for function in functions.values()], elapsed, 1.5)
    return dict(zip(functions, map(statistics.median, times), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    parser.add_argument("--budget", type=float, default=DEFAULT_BUDGET, help="seconds of search")
    options = parser.parse_args()
    device = find_devices()[0]
    platform = device.target.platform.value
    with tempfile.TemporaryDirectory() as folder:
        module, tuned = Path(folder, "attention.mlir"), Path(folder, "attention.tuned")
        module.write_text(in_fresh_process(lower, platform))
        if isinstance(refusal := in_fresh_process(tune, device, module, tuned, options.budget), str):
            raise SystemExit(refusal)
        with exclusive(device, lambda: False):
            seconds = in_fresh_process(race, platform, tuned)
    for name, each in seconds.items():
        print(f"{name:<8}{each * 1e3:>8.3f} ms{each / seconds['tuned']:>7.2f}× the tuned time")
    if options.json:
        options.json.write_text(json.dumps({"attention_seconds": seconds}))


if __name__ == "__main__":
    main()
