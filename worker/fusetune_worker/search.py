"""Shares the budget among a module's fusions, by the time that each may still save."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from fusetune_schemas.config import FusionSearch
from fusetune_worker.climb import Climb
from fusetune_worker.contract import Job
from fusetune_worker.protocol import Cut

WORTH_A_KERNEL = 0.005
"""The share of the module's time below which a fusion stays with XLA."""
WORTH_REFINING = 0.03
"""The share of the module's time that another candidate must promise."""
# A search that another module finished goes on only if it matters far more here, not for noise.
_REOPEN_FACTOR = 8
_VERIFY_SECONDS = 0.5
"""Held back from the budget for each winner."""


class Search:
    def __init__(
        self, cuts: Sequence[Cut], stock_seconds: float, job: Job, start: Callable[[str], Climb]
    ) -> None:
        self._job = job
        self._stock_seconds = stock_seconds
        self.runs: Counter[str] = Counter()
        estimates: dict[str, float] = {}
        for cut in cuts:
            runs: Counter[str] = Counter()
            for site in cut.sites:
                runs[site.fusion.fingerprint] += site.runs
                estimates[site.fusion.fingerprint] = site.fusion.roofline_seconds or 0.0
            self.runs |= runs
        order = sorted(estimates, key=lambda fusion: -self.runs[fusion] * estimates[fusion])
        self.climbs = [start(fusion) for fusion in order]

    def run(self, budget: float) -> dict[str, FusionSearch]:
        """The largest fusion gets its first candidate however small the budget is."""
        started = time.monotonic()
        pending = [climb for climb in self.climbs if self._needs_search(climb)]
        total = len(pending)

        def in_budget() -> bool:
            elapsed = time.monotonic() - started
            done = max(elapsed / budget, 1 - len(pending) / max(total, 1))
            self._job.report(0.1 + 0.65 * min(done, 1.0), "searching")
            return elapsed + _VERIFY_SECONDS * sum(c.started and not c.result for c in pending) < budget

        def settle(climb: Climb, *, complete: bool) -> None:
            pending.remove(climb)
            search = climb.settle(complete=complete)
            if not climb.fault and not climb.cached and (complete or climb.started):
                self._job.save_fusion(search)

        for index, climb in enumerate(list(pending)):
            if index and not in_budget():
                break
            if not (
                climb.open() and (climb.started or (self._share(climb) >= WORTH_A_KERNEL and climb.step()))
            ):
                settle(climb, complete=True)
        while pending and in_budget():
            climb = max(pending, key=self._share)
            if (climb.started and self._share(climb) < WORTH_REFINING) or not climb.step():
                settle(climb, complete=True)
        for climb in list(pending):
            if not climb.result:
                settle(climb, complete=climb.started and self._share(climb) < WORTH_REFINING)
        return {climb.fingerprint: climb.result for climb in self.climbs if climb.result}

    def _share(self, climb: Climb) -> float:
        return self.runs[climb.fingerprint] * climb.promise / self._stock_seconds

    def _needs_search(self, climb: Climb) -> bool:
        if not climb.result or not climb.result.complete:
            return True
        return self._share(climb) > _REOPEN_FACTOR * (WORTH_REFINING if climb.started else WORTH_A_KERNEL)
