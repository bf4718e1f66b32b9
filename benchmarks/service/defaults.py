"""The service under its default settings: latency, takeover, memory and refusals."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.service.harness import Report, open_cluster, parser, percentiles
from fusetune import Refusal, Rejection, TuneOptions
from tests.fleet.cluster import FUSETUNE, eventually, is_gone
from tests.fleet.fakes import module
from tests.fleet.modules import ENDLESS, softmax

MEGABYTE = 10**6


def start(cluster):
    """A service and one real worker."""
    worker, service = cluster.start([*FUSETUNE, "worker"]), cluster.start_service()
    cluster.await_workers(worker)
    return service, worker


def resident(*processes):
    return sum(process.memory_info().rss for process in processes) / MEGABYTE


def peak(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MEGABYTE


def timed(action):
    begun = time.perf_counter()
    action()
    return time.perf_counter() - begun


def latency(cluster, report, _):
    """Hits after a restart and while a worker tunes; cancelling; the upload of large modules."""
    (service, worker), client, small = start(cluster), cluster.client, softmax(8)
    client.tune(small)
    service.kill()
    service.wait()
    service = cluster.start_service()
    first = (
        httpx.post(f"{cluster.url}/v1/jobs?cached_only=1", content=small)
        .raise_for_status()
        .elapsed.total_seconds()
    )
    report(first < 0.01, f"the first hit after a restart takes {1e3 * first:.1f} ms")

    job, times = client.submit(softmax(4096), TuneOptions(budget=2)), []
    while not client.job(job.id, wait=0.02).status.finished:
        times.append(timed(lambda: client.submit(small, cached_only=True)))
    median, tail = percentiles(times)
    report(
        max(times) < 1, f"{len(times)} hits while a worker tunes: median {median:.1f} ms, p99 {tail:.1f} ms"
    )

    job = client.submit(ENDLESS)
    cluster.await_job(job, lambda job: job.status == "running")
    time.sleep(3)
    sandboxes = worker.children(recursive=True)
    taken = timed(lambda: (client.cancel(job.id), eventually(lambda: all(map(is_gone, sandboxes)))))
    report(bool(sandboxes) and taken < 2, f"cancelling ends the sandbox in {taken:.2f} s")

    worker.terminate()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda index: client.submit(bytes([index]) * 50 * MEGABYTE), range(16)))
    report(
        peak(service) < 300, f"the API peaks at {peak(service):.0f} MB over 16 modules of 50 MB, 8 at once"
    )


def takeover(cluster, report, _):
    """How long a frozen worker keeps its job."""
    frozen = cluster.start_worker()
    cluster.start_service()
    cluster.await_workers(frozen)
    job = cluster.client.submit(module(seconds=600))
    cluster.await_job(job, lambda job: job.status == "running")
    cluster.await_workers(cluster.start_worker())
    frozen.suspend()
    taken = timed(lambda: cluster.await_job(job, lambda job: job.attempts == 2))
    report(taken < 60, f"another worker has the job after {taken:.0f} s")


def memory(cluster, report, options):
    """A worker's memory over modules of 1 MB. Most are renamed copies, which it reads but need not tune."""
    (_, worker), readings = start(cluster), []
    for index in range(1, options.jobs + 1):
        body = softmax(2048 + index // options.tune_every, name=f"job{index}").ljust(MEGABYTE)
        cluster.client.tune(body, TuneOptions(budget=0.1))
        readings.append((resident(worker), resident(*worker.children(recursive=True))))
        if index % (options.jobs // 10) == 0:
            print(
                "        job {}: worker {:.0f} MB, sandbox {:.0f} MB".format(index, *readings[-1]), flush=True
            )
    early, late = readings[options.jobs // 10][0], readings[-1][0]
    report(late < 1.05 * early, f"the worker goes from {early:.0f} MB to {late:.0f} MB")
    report(
        max(each for _, each in readings) < 2000,
        f"its sandbox holds at most {max(each for _, each in readings):.0f} MB between jobs",
    )


def refusals(cluster, report, options):
    """Each of the given files is refused, quickly and in little memory, and the worker lives on."""
    _, worker = start(cluster)
    for path in options.files:
        with ThreadPoolExecutor() as pool:
            begun, most = time.perf_counter(), 0
            tuning = pool.submit(cluster.client.tune, path.read_bytes())
            while wait([tuning], 0.05).not_done:
                with suppress(psutil.NoSuchProcess):
                    most = max(most, resident(worker, *worker.children(recursive=True)))
        taken, error = time.perf_counter() - begun, tuning.exception()
        refused = isinstance(error, Refusal | Rejection) and error.code != "internal"
        report(refused and taken < 30 and most < 2000, f"{path.name}, {taken:.1f} s, {most:.0f} MB: {error}")
    report(worker.poll() is None and bool(cluster.client.tune(softmax(8))), "the worker still tunes")


def main():
    runs = {run.__name__: run for run in (latency, takeover, memory, refusals)}
    arguments = parser(__doc__)
    arguments.add_argument("run", choices=runs)
    arguments.add_argument("files", nargs="*", type=Path, help="for refusals")
    arguments.add_argument("--jobs", type=int, default=200, help="for memory")
    arguments.add_argument("--tune-every", type=int, default=25, help="for memory")
    options = arguments.parse_args()
    with Report() as report, open_cluster(options.database) as cluster:
        runs[options.run](cluster, report, options)


if __name__ == "__main__":
    main()
