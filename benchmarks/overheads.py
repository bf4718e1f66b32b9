"""What fusetune adds to a program or a build: per call, at a warm start, and on the command line.

python -m benchmarks.overheads calls
python -m benchmarks.overheads start NAME...    (programs of benchmarks/suite.py)
python -m benchmarks.overheads commands MODULE

Whatever is not yet in the cache at FUSETUNE_HOME is tuned first.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from benchmarks.service.harness import Report
from fusetune_schemas.settings import Settings
from tests.fleet.cluster import FUSETUNE, Cluster

BUDGET = 3
RUNS, STARTS = 5, 3

# In a fresh process whose arrays are ready: the seconds from before `import fusetune` to the first result.
START = f"""
import sys, time, jax
from benchmarks import suite
name, library = sys.argv[1:]
function = getattr(suite, name)
shapes = suite.arguments(False)[function]
arguments = jax.block_until_ready(jax.tree.map(lambda s: jax.numpy.ones(s.shape, s.dtype), shapes))
start = time.perf_counter()
options = {{"wait": True, "budget": {BUDGET}}} if library == "fusetune" else {{}}
jax.block_until_ready(__import__(library).jit(function, **options)(*arguments))
print(time.perf_counter() - start)
"""


def calls(report: Report) -> None:
    import jax

    import fusetune

    def function(tree):
        return jax.tree.map(lambda x: x + 1, tree)

    for leaves in (1, 24, 144):
        tree = [jax.numpy.ones(8) for _ in range(leaves)]
        rivals = [jax.jit(function), fusetune.jit(function, wait=True, budget=BUDGET)]
        timers = [timeit.Timer(lambda f=f, tree=tree: f(tree)[0].block_until_ready()) for f in rivals]
        rounds = [[timer.timeit(500) / 500 for timer in timers] for _ in range(21)]
        stock, ours = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
        report(ours - stock <= 10, f"a call with {leaves} arrays: jax.jit {stock:.1f} µs, ours {ours:.1f} µs")


def start(report: Report, names: list[str]) -> None:
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            compiled = {
                "JAX_COMPILATION_CACHE_DIR": folder,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            for label, environment in (("", {}), (", with JAX's compilation cache", compiled)):
                rounds = [
                    [_first_result(name, library, environment) for library in ("jax", "fusetune")]
                    for _ in range(1 + STARTS)
                ]
                stock, ours = (1e3 * statistics.median(times) for times in zip(*rounds[1:], strict=True))
                report(ours - stock <= 100, f"{name}{label}: jax.jit {stock:.0f} ms, ours {ours:.0f} ms")


def _first_result(name: str, library: str, environment: dict[str, str]) -> float:
    command = [sys.executable, "-c", START, name, library]
    return float(subprocess.check_output(command, env=os.environ | environment))


def commands(report: Report, module: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, Settings().url) as cluster:
        tune = ["tune", module, f"--budget={BUDGET}", "-o", Path(folder) / "out.tuned"]
        cluster.run(*tune)
        cluster.start_service()
        for label, arguments, aim in (
            ("--help", ["--help"], 0.3),
            ("a cached tune --server", [*tune, "--server", cluster.url], 1.0),
        ):
            seconds = statistics.median(_elapsed([*FUSETUNE, *arguments]) for _ in range(RUNS))
            report(seconds <= aim, f"{label}: {seconds:.2f} s")


def _elapsed(command: list[str]) -> float:
    begun = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - begun


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    choices = parser.add_subparsers(required=True)
    parsers = {measure: choices.add_parser(measure.__name__) for measure in (calls, start, commands)}
    for measure, own in parsers.items():
        own.set_defaults(measure=measure)
    parsers[start].add_argument("names", nargs="+")
    parsers[commands].add_argument("module", type=Path)
    options = vars(parser.parse_args())
    with Report() as report:
        options.pop("measure")(report, **options)


if __name__ == "__main__":
    main()
