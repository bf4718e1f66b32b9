"""Shares the budget among a module's fusions, by the time that each may still save."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

from fusetune_worker.climb import Climb
from fusetune_worker.contract import Job
from fusetune_worker.protocol import Cut

WORTH_A_KERNEL = 0.005
"""The share of the module's time below which a fusion stays with XLA."""
WORTH_REFINING = 0.03
"""The share of the module's time that another candidate must promise."""
# A search that was brief in another module goes on if its fusion matters far more here.
_BRIEF_TRIALS = 3
_REOPEN_FACTOR = 8
_VERIFY_SECONDS = 0.5
"""Held back from the budget for each winner."""


class Search:
    def __init__(
        self, cuts: Sequence[Cut], stock_seconds: float, job: Job, start: Callable[[str], Climb]
    ) -> None:
        self._job = job
        self._stock_seconds = stock_seconds
        self._runs: Counter[str] = Counter()
        estimates: dict[str, float] = {}
        for cut in cuts:
            runs: Counter[str] = Counter()
            for site in cut.sites:
                runs[site.fusion.fingerprint] += site.runs
                estimates[site.fusion.fingerprint] = site.fusion.roofline_seconds or 0.0
            self._runs |= runs
        order = sorted(estimates, key=lambda fusion: -self._runs[fusion] * estimates[fusion])
        self.climbs = [start(fusion) for fusion in order]
        self._open = [climb for climb in self.climbs if self._needs_search(climb)]

    def run(self, budget: float) -> None:
        """Give every climb its result. The largest gets its first candidate however small the budget is."""
        started, total = time.monotonic(), len(self._open)

        def in_budget() -> bool:
            elapsed = time.monotonic() - started
            done = max(elapsed / budget if budget else 1.0, 1 - len(self._open) / total)
            self._job.report(0.1 + 0.65 * min(done, 1.0), "searching")
            return elapsed + _VERIFY_SECONDS * sum(c.started and not c.result for c in self._open) < budget

        for index, climb in enumerate(list(self._open)):
            if index and not in_budget():
                break
            if not climb.open() or not (climb.started or self._advance(climb)):
                self._settle(climb, complete=True)
        while self._open and in_budget():
            if not self._advance(climb := max(self._open, key=self._promise)):
                self._settle(climb, complete=True)
        for climb in list(self._open):
            if not climb.result:
                self._settle(climb, complete=climb.started and self._worth(climb) < 1)

    def _advance(self, climb: Climb) -> bool:
        return self._worth(climb) >= 1 and climb.step()

    def _settle(self, climb: Climb, *, complete: bool) -> None:
        self._open.remove(climb)
        search = climb.settle(complete=complete)
        if not climb.fault and not climb.cached and (complete or climb.started):
            self._job.save_fusion(search)

    def _needs_search(self, climb: Climb) -> bool:
        if not climb.result or not climb.result.complete:
            return True
        return len(climb.result.trials) <= _BRIEF_TRIALS and self._worth(climb) > _REOPEN_FACTOR

    def _promise(self, climb: Climb) -> float:
        return self._runs[climb.fingerprint] * climb.promise

    def _worth(self, climb: Climb) -> float:
        """What the next candidate promises, over the least that justifies one."""
        share = WORTH_REFINING if climb.started else WORTH_A_KERNEL
        return self._promise(climb) / (share * self._module_seconds())

    def _module_seconds(self) -> float:
        """The module's time with the best kernels so far. As one gets faster, the rest matter more."""
        stock = sum(self._runs[climb.fingerprint] * climb.stock_seconds for climb in self.climbs)
        best = sum(self._runs[climb.fingerprint] * climb.best_seconds for climb in self.climbs)
        # Fusions timed alone can add up to more than the module that holds them.
        return min(self._stock_seconds, max(self._stock_seconds - stock, 0.0) + best)
