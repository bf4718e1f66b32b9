"""Tunes programs through a service, and times them through `fusetune.load` and `fusetune.jit`.

python -m benchmarks.programs [NAME...] [--budget SECONDS]
"""

import argparse
import os
import statistics
import tempfile

from benchmarks.modules import in_fresh_process
from benchmarks.programs.interfaces import HEADER, PROGRAMS, measure
from fusetune_schemas.options import DEFAULT_BUDGET
from tests.fleet.cluster import Cluster

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("names", nargs="*", metavar="NAME", help="all of them by default")
parser.add_argument("--budget", type=float, default=DEFAULT_BUDGET, help="seconds of search for each")
options = parser.parse_args()
if unknown := set(options.names) - PROGRAMS.keys():
    parser.error(f"there is no program {min(unknown)}")

print(HEADER, flush=True)
rows = []
with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
    cluster.start_service(workers=1)
    os.environ["FUSETUNE_HOME"] = folder
    for name in options.names or sorted(PROGRAMS):
        rows.append(in_fresh_process(measure, name, cluster.url, options.budget))
        print(rows[-1], flush=True)
means = (statistics.geometric_mean(ratios) for ratios in zip(*(row.ratios for row in rows), strict=True))
print(f"{'geometric mean':<34}", *(f"{mean:>8.2f}×" for mean in means), sep="")
