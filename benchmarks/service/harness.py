"""What the service's benchmarks share. They borrow the tests' processes and fake tuner."""

import argparse
import statistics
import sys
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory

from tests.fleet.cluster import Cluster
from tests.store.postgresql import PostgreSQL


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    return parser


@contextmanager
def open_cluster(database, **settings):
    """An empty database and no processes yet. `cluster.postgresql` is the server, if there is one."""
    server = PostgreSQL(durable=True) if database == "postgresql" else nullcontext()
    with TemporaryDirectory() as folder, server as postgresql:
        url = postgresql.create_database() if postgresql else f"sqlite:///{folder}/fusetune.db"
        with Cluster(folder, url, **settings) as cluster:
            cluster.postgresql = postgresql
            cluster.run("migrate")
            yield cluster


def percentiles(seconds):
    """The median and the 99th percentile, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return 1e3 * cuts[49], 1e3 * cuts[98]


class Report:
    """Prints findings, and makes the command fail if any misses its aim."""

    def __init__(self):
        self._missed = False

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if self._missed and not kind:
            sys.exit(1)

    def __call__(self, met, finding):
        self._missed |= not met
        print(f"{'ok    ' if met else 'MISSED'}  {finding}", flush=True)
