"""Jobs flow while workers and the API are killed, workers frozen and the database crashed.

SQLite has no server to crash, so there every process that has the file open is killed at once.
"""

import io
import random
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.service.harness import Report, open_cluster, parser
from fusetune_schemas.api import Status
from fusetune_schemas.base import digest
from fusetune_schemas.queries import ConfigQuery, JobQuery
from fusetune_store import tables
from fusetune_store.database import Database
from tests.fleet.cluster import eventually
from tests.fleet.fakes import module
from tests.store.helpers import column

LEASE = 3
WORKERS = 4
STORM_SECONDS = 60


class Storm:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.random = random.Random(seed)
        self.workers = [cluster.start_worker() for _ in range(WORKERS)]
        self.service = cluster.start_service()
        cluster.await_workers(*self.workers)
        self.frozen = {}
        self.count = Counter()

    def rage(self):
        deck = [self.kill_worker] * 4 + [self.freeze_worker] * 3 + [self.stop_worker] * 2
        deck += [self.kill_service] * 2 + [self.crash_database]
        faults = self.random.sample(deck, len(deck)) + self.random.sample(deck, len(deck))
        for fault in faults:
            time.sleep(self.random.uniform(0.5, 1.5) * STORM_SECONDS / len(faults))
            self.thaw(older_than=2 * LEASE)
            self.restart_exited()
            fault()
            self.count[fault.__name__] += 1
        self.thaw(older_than=0)

    def kill_worker(self):
        self._replace(self._pick()).kill()

    def stop_worker(self):
        self._replace(self._pick()).terminate()

    def freeze_worker(self):
        worker = self._pick()
        worker.suspend()
        self.frozen[worker] = time.monotonic()

    def thaw(self, older_than):
        for worker, since in list(self.frozen.items()):
            if time.monotonic() - since >= older_than:
                worker.resume()
                del self.frozen[worker]

    def kill_service(self):
        self.service.kill()
        self.service.wait()
        self.service = self.cluster.start_service(wait=False)

    def crash_database(self):
        if self.cluster.postgresql:
            self.cluster.postgresql.crash()
            time.sleep(1)
            self.cluster.postgresql.start()
        else:
            self.frozen.clear()
            for worker in list(self.workers):
                self._replace(worker).kill()
            self.kill_service()

    def restart_exited(self):
        """As a container runtime would: a process that starts while the database is down exits."""
        if self.service.poll() is not None:
            self.service = self.cluster.start_service(wait=False)
        for worker in [worker for worker in self.workers if worker.poll() is not None]:
            self._replace(worker)

    def _pick(self):
        return self.random.choice([worker for worker in self.workers if worker not in self.frozen])

    def _replace(self, worker):
        self.workers[self.workers.index(worker)] = self.cluster.start_worker()
        return worker


def submit_all(cluster, count):
    """Each accepted job with its program. One in ten is a renamed copy of the one before."""
    accepted, start = [], time.monotonic()
    for index in range(count):
        time.sleep(max(0, start + 0.8 * STORM_SECONDS * index / count - time.monotonic()))
        program = str(index - (index % 10 == 9))
        fusions = [f"{program}.{part}" for part in range(4)]
        body = module(program, name=f"job{index}", fusions=fusions, seconds=0.2, padding=1_500_000)
        accepted.append((cluster.client.submit(body), program))
    return accepted


def audit(cluster, accepted, report):
    client = cluster.client
    jobs = [(client.job(job.id), program) for job, program in accepted]
    statuses = Counter(str(job.status) for job, _ in jobs)
    retried = sum(job.attempts > 1 for job, _ in jobs)
    report(
        statuses == {"succeeded": len(accepted)},
        f"accepted jobs: {dict(statuses)}; {retried} changed workers",
    )
    listed = client.jobs(JobQuery()).total
    report(listed == len(accepted), f"{listed} jobs on record, so no retried request made a second")

    entries = client.configs(ConfigQuery(limit=500)).items
    programs = {program for _, program in jobs}
    by_fingerprint = {entry.fingerprint: entry.id for entry in entries}
    right = all(job.config_id == by_fingerprint.get(digest(program)) for job, program in jobs)
    report(right and len(entries) == len(programs), f"{len(entries)} configs for {len(programs)} programs")

    def is_whole(entry):
        stored = zipfile.ZipFile(io.BytesIO(client.download(entry.id))).read("config.json")
        return stored == client.config(entry.id).model_dump_json().encode()

    report(all(map(is_whole, entries)), "every config's file matches its hash and its document")
    with closing(Database(cluster.database_url)) as database:
        active = {Status(status) for status in column(database, tables.runs.c.status)} - {Status.SUCCEEDED}
        left = column(database, tables.module_chunks.c.owner)
    report(not active and not left, f"runs not ended: {sorted(active)}; modules left behind: {len(left)}")


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--jobs", type=int, default=200, choices=range(1, 501), metavar="N")
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    # Here no job is to blame for a worker's death, so none may be given up for it.
    with Report() as report, open_cluster(options.database, lease_seconds=LEASE, max_attempts=99) as cluster:
        storm, start = Storm(cluster, options.seed), time.monotonic()
        with ThreadPoolExecutor() as pool:
            submitting = pool.submit(submit_all, cluster, options.jobs)
            storm.rage()

            def has_drained():
                storm.restart_exited()
                return submitting.done() and not any(
                    each.queued + each.running for each in cluster.client.targets()
                )

            eventually(has_drained)
        print(f"{dict(storm.count)} in {time.monotonic() - start:.0f} s")
        audit(cluster, submitting.result(), report)


if __name__ == "__main__":
    main()
