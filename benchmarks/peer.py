"""Times TorchInductor with max-autotune beside stock XLA and the tuned module, in one process.

    python -m benchmarks.modules MODULES --keep TUNED
    python -m benchmarks.peer MODULES TUNED [--json FILE]

It needs PyTorch, which the `peer` extra installs.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import jax
import numpy as np
import torch

import fusetune
from benchmarks.modules import in_fresh_process
from benchmarks.torch_program import Untranslatable, dtype_of, translate
from fusetune_compiler.backends import local_targets, open_backend
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.passes.cse import cse
from fusetune_compiler.passes.simplify import simplify
from fusetune_compiler.runtime import as_function
from fusetune_schemas.target import Platform
from fusetune_worker.devices import exclusive, find_devices
from fusetune_worker.lab.timing import Runner, elapsed
from fusetune_worker.verify.draws import Draw, Inputs

ROUNDS = 7
SETTLE_SECONDS = 0.04
"""Each turn starts untimed, while the other runtime's threads are still spinning."""
TURN_SECONDS = 0.06


def race(path: Path, tuned: Path) -> list[float]:
    """Seconds per call of stock XLA, of Inductor and of the tuned module."""
    target, module = local_targets()[0], ingest(path.read_bytes())
    machine, device = open_backend(target).machine, str(target.platform)
    graph = cse(simplify(module.graph, machine).graph, machine).graph
    arrays = Inputs.of(module.graph).draw(Draw.TYPICAL)
    tensors = [
        torch.tensor(np.asarray(array, np.float64)).to(device, dtype_of(node.dtype))
        for array, node in zip(arrays, graph.parameters, strict=True)
    ]
    if target.platform is Platform.CUDA:
        torch.set_float32_matmul_precision("high")  # TF32, as XLA has by default.
        for tensor in tensors:
            torch._dynamo.mark_static_address(tensor)  # Or each replay of its CUDA graph would copy them.
    inductor = torch.compile(translate(graph, device), mode="max-autotune", fullgraph=True, dynamic=False)
    with jax.enable_x64(True):
        stock = Runner(as_function(to_stablehlo(module)), jax.device_put(arrays), module.donated)
    ours = Runner(fusetune.load(tuned), stock.arguments, module.donated)

    def peer() -> float:
        start = time.perf_counter()
        inductor(*tensors)
        getattr(torch, device).synchronize()
        return time.perf_counter() - start

    with torch.no_grad():
        for theirs, expected in zip(inductor(*tensors), stock(), strict=True):
            wanted = np.asarray(expected, np.float64)
            if not np.linalg.norm(theirs.double().cpu().numpy() - wanted) <= 0.01 * np.linalg.norm(wanted):
                raise Untranslatable("something, for the results differ")
        clocks = [lambda: elapsed(stock), peer, lambda: elapsed(ours)]
        rounds = [[_turn(clock) for clock in clocks] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _turn(clock: Callable[[], float]) -> float:
    times: list[float] = []
    for seconds in (SETTLE_SECONDS, TURN_SECONDS):
        deadline, times = time.monotonic() + seconds, [clock()]
        while time.monotonic() < deadline:
            times.append(clock())
    return statistics.median(times)


def _columns(ratios: Iterable[float]) -> str:
    return "".join(f"{ratio:>13.2f}×" for ratio in ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modules", type=Path, help="a module, or a folder of them")
    parser.add_argument("tuned", type=Path, help="the folder of their .tuned files")
    parser.add_argument("--json", type=Path, help="also write the times to this file")
    options = parser.parse_args()
    print(f"{'module':<24}{'stock ms':>10}{'Inductor':>14}{'fusetune':>14}{'over Inductor':>14}")
    device, ratios, seconds = find_devices()[0], [], {}
    for path in sorted(options.modules.iterdir()) if options.modules.is_dir() else [options.modules]:
        try:
            with exclusive(device, lambda: False):
                stock, peer, ours = in_fresh_process(race, path, options.tuned / f"{path.stem}.tuned")
        except Untranslatable as op:
            print(f"{path.stem:<24}PyTorch is not given {op}")
            continue
        seconds[path.stem] = {"stock": stock, "inductor": peer, "tuned": ours}
        ratios.append((stock / peer, stock / ours, peer / ours))
        print(f"{path.stem:<24}{stock * 1e3:>10.3f}{_columns(ratios[-1])}", flush=True)
    if ratios:
        means = map(statistics.geometric_mean, zip(*ratios, strict=True))
        print(f"{'geometric mean':<34}{_columns(means)}")
    if options.json:
        options.json.write_text(json.dumps({"peer_seconds": seconds}))


if __name__ == "__main__":
    main()
