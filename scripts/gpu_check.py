"""Checks fusetune on a real GPU, in parts of under ten minutes each. It goes on past a failure.

launch       XLA launches our PTX: large shared memory, many buffers, graph replay, aliasing, the clock
conformance  every conformance case, with every seed
http         one job through the service; its file and its export, run without Triton
suite1 ...   the modules of the suite, four at a time, those without a dot first
attention    tuned attention beside cuDNN's
peer1 ...    where there is PyTorch, what suite1 ... have tuned beside TorchInductor
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from benchmarks.modules import HEADER, Row

PART_SECONDS = 570
MODULES_IN_A_PART = 4

Command = Sequence[object]


def parts(
    suite: Sequence[Path], scratch: Path, tuned: Path, budget: float
) -> Iterator[tuple[str, list[Command]]]:
    """Each is a list of arguments for Python."""
    pytest = ["-m", "pytest", "-p", "no:cacheprovider", "--tb=short", "--show-capture=stdout", "-rfE"]
    # Processes of their own, so that an illegal access fails only the cases that share one.
    processes = f"--numprocesses={min(os.cpu_count() or 1, 8)}"
    yield "launch", [[*pytest, "-v", "tests/cuda/check_launch.py"]]
    yield "conformance", [[*pytest, processes, "--max-worker-restart=99", "tests/cuda/check_conformance.py"]]
    yield "http", [[*pytest, "-v", "tests/cuda/check_service.py"]]
    groups = [suite[start : start + MODULES_IN_A_PART] for start in range(0, len(suite), MODULES_IN_A_PART)]

    def benchmark(name: str, module: Path, *options: object) -> Command:
        return ["-m", f"benchmarks.{name}", module, *options, "--json", scratch / f"{module.stem}.json"]

    for number, group in enumerate(groups, 1):
        yield (
            f"suite{number}",
            [benchmark("modules", each, "--budget", budget, "--keep", tuned) for each in group],
        )
    yield "attention", [["-m", "benchmarks.attention", "--budget", budget, "--json", scratch / "versus.json"]]
    for number, group in enumerate(groups if find_spec("torch") else (), 1):
        yield f"peer{number}", [benchmark("peer", each, tuned) for each in group]


def run(command: Command, deadline: float, log: Path) -> bool:
    """Whether it succeeded in time. What it prints goes to `log`, and its end to the terminal."""
    with log.open("a+", errors="replace") as file:
        start = file.tell()
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=file, stderr=subprocess.STDOUT)
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except psutil.TimeoutExpired:
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            file.write(f"\nStopped after the part's {PART_SECONDS} s.\n")
        passed = process.wait() == 0
        file.seek(start)
        print("".join(file.readlines()[-4 if passed else -40 :]), end="", flush=True)
    return passed


def has_dot(module: Path) -> bool:
    return any(word in module.read_text() for word in (" dot(", "dot_general "))


def summarise(report: dict[str, Any], suite: Sequence[Path]) -> None:
    rows = {name: Row(**row) for name, row in report["modules"].items()}
    if rows:
        print("", HEADER, *rows.values(), sep="\n")
    ratios = {
        "all": [row.ratio for row in rows.values()],
        "without a dot": [rows[path.stem].ratio for path in suite if path.stem in rows and not has_dot(path)],
        "over Inductor": [each["inductor"] / each["tuned"] for each in report["peer_seconds"].values()],
    }
    report["geometric_means"] = {
        name: statistics.geometric_mean(each) for name, each in ratios.items() if each
    }
    for name, mean in report["geometric_means"].items():
        print(f"Geometric mean, {name}: {mean:.2f}× on {len(ratios[name])} modules")
    for name, part in report["parts"].items():
        print(f"{name:<14}{'passed' if part['passed'] else 'FAILED':<8}{part['seconds']:>5.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--platform", choices=["cuda", "cpu"], default="cuda", help="cpu is for a rehearsal")
    parser.add_argument("--suite", type=Path, required=True, help="a folder of .hlo files")
    parser.add_argument("--out", type=Path, required=True, help="for gpu-check.json and gpu-check.log")
    parser.add_argument("--tuned", type=Path, default=Path("build/gpu-tuned"), help="for the .tuned files")
    parser.add_argument("--budget", type=float, default=30, help="seconds of search for each module")
    options = parser.parse_args()

    suite = sorted(options.suite.glob("*.hlo"), key=lambda path: (has_dot(path), path.name))
    scratch, log, saved = (options.out / name for name in ("parts", "gpu-check.log", "gpu-check.json"))
    known = dict(parts(suite, scratch, options.tuned, options.budget))
    if unknown := [name for name in options.parts if name not in known]:
        parser.error(f"there is no part {unknown[0]}, only {', '.join(known)}")
    if not suite:
        print(f"{options.suite} holds no modules, so there is no table.")
    os.environ |= {"JAX_PLATFORMS": options.platform, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    os.environ["PYTHONUNBUFFERED"] = "1"

    report: dict[str, Any] = {"platform": options.platform, "parts": {}, "modules": {}, "peer_seconds": {}}
    for name in options.parts or known:
        print(f"\n== {name}", flush=True)
        scratch.mkdir(parents=True, exist_ok=True)
        started = time.monotonic()
        passed = [run(command, started + PART_SECONDS, log) for command in known[name]]
        for path in sorted(scratch.glob("*.json")):
            found = json.loads(path.read_text())
            rows = {row["module"]: row for row in found.pop("modules", ())}
            passed += [
                not found.pop("refused", None),
                *(row["outcome"] != "degraded" for row in rows.values()),
            ]
            found.pop("geometric_mean", None)
            report["modules"] |= rows
            report["peer_seconds"] |= found.pop("peer_seconds", {})
            report |= found
        shutil.rmtree(scratch)
        report["parts"][name] = {"passed": all(passed), "seconds": time.monotonic() - started}
        saved.write_text(json.dumps(report, indent=2))
    summarise(report, suite)
    saved.write_text(json.dumps(report, indent=2))
    print(f"The figures are in {saved}, and all output in {log}.")
    sys.exit(not all(part["passed"] for part in report["parts"].values()))


if __name__ == "__main__":
    main()
