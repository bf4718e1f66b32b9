"""Cache hits and listings over a large cache, with tokens on.

The load generator, one API process and the database share this machine's cores.
"""

import asyncio
import hashlib
import random
import statistics
import time
from contextlib import closing

import httpx
import uvloop

from benchmarks.service.harness import Report, open_cluster, parser, percentiles
from fusetune_schemas.base import digest
from fusetune_store import cache, tables
from fusetune_store.database import Database
from tests.fleet.fakes import TARGET
from tests.store.helpers import store

SECONDS = 8
CONNECTIONS = 16
NAMES = ["jit_train_step", "jit_attention", "jit_softmax", "jit_decode", "jit_layer_norm"]
LISTINGS = [
    "",
    "sort=speedup",
    "sort=name&order=asc",
    "offset=50000",
    f"target={TARGET.id}&outcome=tuned",
    "search=attention",
    "search=nothing+has+this",
]


def body(index):
    """4 kB, like a small HLO module."""
    return f"HloModule m{index}\n".encode().ljust(4096)


def fill(database, count):
    """Copies of one real row of each table, under new keys."""
    store(database, "template")
    shelf, draw = cache.Shelf(TARGET.id).key, random.Random(0)
    with database.write() as connection:
        config, document, chunk = (
            dict(connection.execute(table.select()).mappings().one())
            for table in (tables.configs, tables.documents, tables.archive_chunks)
        )
        rows = {table: [] for table in ("configs", "documents", "archive_chunks", "answers", "fingerprints")}
        for index in range(count - 1):
            key, fingerprint = digest(f"id{index}")[:32], digest(str(index))
            varied = {"name": f"{draw.choice(NAMES)}_{index}", "speedup": draw.lognormvariate(0.7, 0.5)}
            varied |= {"created_at": config["created_at"] - count + index}
            rows["configs"].append(config | varied | {"id": key, "fingerprint": fingerprint})
            rows["documents"].append(document | {"config_id": key})
            rows["archive_chunks"].append(chunk | {"owner": key})
            place = {"shelf": shelf, "fingerprint": fingerprint}
            rows["answers"].append(place | {"config_id": key})
            rows["fingerprints"].append(place | {"module_sha256": hashlib.sha256(body(index)).hexdigest()})
        for table, values in rows.items():
            connection.execute(tables.metadata.tables[table].insert(), values)
    if not database.embedded:  # Now, or autovacuum would do it in the middle of the measurement.
        with database.connect() as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")


async def submit_hits(port, token, count, rate=None):
    """Latencies of hits on random configs: flat out, or at `rate` and counted from when each was due."""
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
    head = f"{head}Content-Length: {len(body(0))}\r\n\r\n".encode()
    start, latencies = time.perf_counter(), []

    async def user(due):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (now := time.perf_counter()) < start + SECONDS:
            if rate and due > now:
                await asyncio.sleep(due - now)
            sent = min(due, time.perf_counter()) if rate else now
            writer.write(head + body(random.randrange(count - 1)))
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(headers.partition(b"content-length: ")[2].split()[0]))
            assert b'"cached":true' in answer, answer
            latencies.append(time.perf_counter() - sent)
            due += CONNECTIONS / rate if rate else 0
        writer.close()

    await asyncio.gather(*(user(start + 0.1 + index / (rate or 1)) for index in range(CONNECTIONS)))
    return latencies


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--configs", type=int, default=100_000)
    options = arguments.parse_args()
    with Report() as report, open_cluster(options.database) as cluster:
        with closing(Database(cluster.database_url)) as database:
            fill(database, options.configs)
        token = cluster.run("token", "create", "load").strip()
        cluster.start_service()

        rate = len(uvloop.run(submit_hits(cluster.port, token, options.configs))) / SECONDS
        report(rate >= 1000, f"{rate:,.0f} hits a second over {CONNECTIONS} connections")
        for paced in (500, round(rate / 2)):
            median, tail = percentiles(uvloop.run(submit_hits(cluster.port, token, options.configs, paced)))
            report(
                median < 5 and tail < 25, f"at {paced:,} a second: median {median:.1f} ms, p99 {tail:.1f} ms"
            )

        with httpx.Client(base_url=cluster.url, headers={"Authorization": f"Bearer {token}"}) as http:

            def time_of(path):
                times = [http.get(path).raise_for_status().elapsed.total_seconds() for _ in range(9)]
                return 1e3 * statistics.median(times)

            for query in LISTINGS:
                taken = time_of(f"/v1/configs?{query}")
                report(taken < 50, f"{taken:.1f} ms for /v1/configs?{query}")
            print(f"        {time_of('/v1/stats'):.1f} ms for /v1/stats")


if __name__ == "__main__":
    main()
